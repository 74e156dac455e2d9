//! Which frames of a stack say whose it is.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashSet;

use super::owners::{Owner, Owners};
use super::scripts;
use super::traits::Traits;
use crate::model::{Frame, Kind, Stack};

/// The frames that say most about a stack, as indexes into it.
#[derive(Debug)]
pub struct Origin {
    /// Whose code called the allocator.
    pub owner: Owner,
    /// The frame that did, wrappers aside.
    pub caller: usize,
    /// The outermost MPI function below the user's code.
    pub mpi_call: Option<usize>,
    /// The user's nearest frame.
    pub user: Option<usize>,
    /// That frame is the user's own code, and has no name.
    pub lacks_users_name: bool,
    /// The frame of Python's that names the program.
    pub script: Option<usize>,
    pub in_mpi_init: bool,
    /// It is part of importing an installed module of Python's.
    pub in_import: bool,
    /// What was known of the job's modules when it was found.
    pub owners: Arc<Owners>,
}

impl Origin {
    pub fn of(stack: &Stack, owners: &Arc<Owners>) -> Self {
        let frames: Vec<Traits> = stack.frames().map(|frame| Traits::of(frame, owners)).collect();
        Self::by_traits(stack, &frames, owners)
    }

    /// The frame of `stack`, its own, that names it: the user's nearest, or else the caller.
    pub fn place<'a>(&self, stack: &'a Stack) -> Option<&'a Frame> {
        stack.frame(self.user.unwrap_or(self.caller))
    }

    fn by_traits(stack: &Stack, frames: &[Traits], owners: &Arc<Owners>) -> Self {
        let inside = depth_of_fortrans_allocation(frames);
        // A wrapper's own helpers come before it, so the run-time's frames are skipped up to the last wrapper.
        let is_generic = |frame: &&Traits| frame.is_wrapper || frame.owner == Owner::Runtime;
        let generic = inside + frames[inside..].iter().take_while(is_generic).count();
        let mut caller = frames[..generic].iter().rposition(|frame| frame.is_wrapper).map_or(0, |last| last + 1);
        if stack.kind != Kind::Heap && generic < frames.len() {
            caller = generic;
        }
        let caller = if caller < frames.len() { caller } else { 0 };
        let users_line = scripts::users_line(stack, frames);
        let own = match users_line {
            // The libraries of a Python environment can be anywhere, so an extension is the user's only if it has lines.
            Some(line) => frames[..line].iter().position(|frame| frame.is_users && frame.has_line).or(Some(line)),
            None => (inside..frames.len()).find(|&index| frames[index].is_users),
        };
        let library =
            || frames.iter().position(|frame| frame.is_named && frame.owner == Owner::Library && !frame.is_wrapper);
        let mpi_call = frames[..own.unwrap_or(frames.len())].iter().rposition(|frame| frame.is_mpi_call);
        let after_mpi = mpi_call.map(|call| call + 1).filter(|&next| next < frames.len());
        let user = own
            .filter(|&index| !frames[index].is_only_a_shell)
            .or(after_mpi)
            .or_else(|| own.and_then(|_| library()))
            .or(own);
        // A handle is made by whoever called the language's binding.
        let makes_handle = stack.allocator().is_mpis();
        let caller = if makes_handle { after_mpi.unwrap_or(caller) } else { caller };
        Self {
            owner: frames.get(caller).map_or(Owner::Library, |frame| frame.owner),
            caller,
            mpi_call,
            user,
            lacks_users_name: user.is_some_and(|user| frames[user].is_users && !frames[user].is_named),
            script: users_line.and_then(|_| scripts::naming_frame(frames)),
            in_mpi_init: !makes_handle && mpi_call.is_some_and(|call| frames[call].is_mpi_init),
            in_import: users_line.is_some() && scripts::is_in_import(frames),
            owners: owners.clone(),
        }
    }

    /// All that tells apart two that have the same owners.
    fn key(&self) -> impl Hash + Eq + use<> {
        let Self { owner, caller, mpi_call, user, lacks_users_name, script, in_mpi_init, in_import, owners: _ } = *self;
        (owner, caller, mpi_call, user, lacks_users_name, script, in_mpi_init, in_import)
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key() && Arc::ptr_eq(&self.owners, &other.owners)
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.key().hash(hasher);
    }
}

/// How many of the innermost frames are a Fortran `allocate` at work. Its helpers may have any name, and be linked in.
fn depth_of_fortrans_allocation(frames: &[Traits]) -> usize {
    let inner = frames.iter().take_while(|frame| frame.may_be_in_runtime || frame.is_wrapper).count();
    frames[..inner].iter().rposition(|frame| frame.is_fortrans_allocation).map_or(0, |last| last + 1)
}

/// Finds the origins of the stacks of one tree. A million of those have a few thousand, which they share.
pub struct Origins {
    owners: Arc<Owners>,
    by_frame: Vec<Option<Traits>>,
    /// Room for the traits of one stack.
    frames: Vec<Traits>,
    known: HashSet<Arc<Origin>>,
}

impl Origins {
    pub fn new(owners: &Arc<Owners>) -> Self {
        Self { owners: owners.clone(), by_frame: Vec::new(), frames: Vec::new(), known: HashSet::default() }
    }

    pub fn of(&mut self, stack: &Stack) -> Arc<Origin> {
        self.frames.clear();
        for (number, frame) in stack.numbered_frames() {
            if self.by_frame.len() <= number {
                self.by_frame.resize(number + 1, None);
            }
            self.frames.push(*self.by_frame[number].get_or_insert_with(|| Traits::of(frame, &self.owners)));
        }
        let origin = Origin::by_traits(stack, &self.frames, &self.owners);
        self.known.get(&origin).cloned().unwrap_or_else(|| {
            let new = Arc::new(origin);
            self.known.insert(new.clone());
            new
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::stack;

    fn origin(frames: &[&str]) -> (Owner, usize, Option<usize>, Option<usize>) {
        let Origin { owner, caller, mpi_call, user, .. } = Origin::of(&stack(frames), &Arc::default());
        (owner, caller, mpi_call, user)
    }

    #[test]
    fn a_module_is_known_by_its_name_and_then_by_its_place() {
        for (path, owner) in [
            ("/opt/site/lib/libmpi.so.40", Owner::Mpi),
            ("/usr/lib/openmpi/mca_btl_vader.so", Owner::Mpi),
            ("/usr/lib/libc.so.6", Owner::Runtime),
            ("/usr/bin/python3.11", Owner::Runtime),
            ("/usr/lib/libcrypto.so.3", Owner::Library),
            ("/home/a/venv/site-packages/fast.so", Owner::Library),
            ("/home/a/libmpiwrapper.so", Owner::Application),
            ("/usr/bin/lmp", Owner::Application),
        ] {
            assert_eq!(origin(&[&format!("f@{path}")]).0, owner, "{path}");
        }
    }

    #[test]
    fn wrappers_hand_the_block_to_their_caller() {
        let through_new = ["operator new@/usr/lib/libstdc++.so.6", "std::vector<int>::reserve", "fill", "main"];
        assert_eq!(origin(&through_new), (Owner::Application, 2, None, Some(2)));
        let through_asprintf = ["helper@/usr/lib/libc.so.6", "__asprintf@/usr/lib/libc.so.6", "name"];
        assert_eq!(origin(&through_asprintf), (Owner::Application, 2, None, Some(2)));
        assert_eq!(origin(&["fopen@/usr/lib/libc.so.6", "main"]), (Owner::Runtime, 0, None, Some(1)));
    }

    #[test]
    fn fortrans_allocate_hands_the_block_to_its_caller_wherever_it_is_linked() {
        for routine in
            ["for_alloc_allocatable_handle", "_FortranAPointerAllocate", "pgf90_alloc04_chka_i8", "__ALLOCATE"]
        {
            let frames = ["helper", routine, "ice::melt@/work/app:7", "main"];
            assert_eq!(origin(&frames), (Owner::Application, 2, None, Some(2)), "{routine}");
        }
        assert_eq!(origin(&["for_allocation@/work/app:3", "main"]), (Owner::Application, 0, None, Some(0)));
    }

    #[test]
    fn the_mpi_call_is_the_outermost_below_the_users_code() {
        let frames = ["grow@/lib/libopen-pal.so", "MPI_Isend@/lib/libmpi.so", "mpi_isend_@/lib/libmpifort.so", "swap"];
        assert_eq!(origin(&frames), (Owner::Mpi, 0, Some(2), Some(3)));
        assert_eq!(origin(&["MPI_Mine", "main"]), (Owner::Application, 0, None, Some(0)));
    }

    #[test]
    fn an_empty_stack_has_no_place() {
        assert_eq!(origin(&[]), (Owner::Library, 0, None, None));
    }
}
