//! Making maps, and reading and writing hash maps.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};

use aya_obj::generated::{BPF_F_NO_PREALLOC, bpf_cmd, bpf_map_type};
use zerocopy::FromBytes;

use super::{attributes, bpf, label, number, open};

/// Makes a map as the probes declare it. A section of constants is filled and frozen, so that the verifier can read it.
/// `types` are for a map whose entries the kernel has to look into.
pub fn make_map(name: &str, map: &aya_obj::Map, types: Option<BorrowedFd<'_>>) -> io::Result<OwnedFd> {
    // A map of maps is given a sample of them, whose size does not matter.
    let mut inner = map.inner();
    inner.iter_mut().for_each(|inner| inner.set_max_entries(1));
    let inner = inner.map(|inner| make_map("", &inner, None)).transpose()?;
    let mut attributes = attributes!(__bindgen_anon_1, |create| {
        create.map_name = label(name);
        create.map_type = map.map_type();
        create.key_size = map.key_size();
        create.value_size = map.value_size();
        create.max_entries = map.max_entries();
        create.map_flags = map.map_flags();
        create.inner_map_fd = inner.as_ref().map_or(0, |inner| number(inner.as_fd()));
        if let (Some(types), aya_obj::Map::Btf(map)) = (types, map) {
            create.btf_fd = number(types);
            (create.btf_key_type_id, create.btf_value_type_id) = (map.def.btf_key_type_id, map.def.btf_value_type_id);
        }
    });
    // SAFETY: making a map takes no address.
    let made = unsafe { open(bpf_cmd::BPF_MAP_CREATE, &mut attributes) }?;
    if !map.data().is_empty() {
        // SAFETY: a section's map has 32-bit keys, and one value of the section's size. Freezing takes neither.
        unsafe {
            element(bpf_cmd::BPF_MAP_UPDATE_ELEM, made.as_fd(), &0u32, map.data().as_ptr())?;
            element(bpf_cmd::BPF_MAP_FREEZE, made.as_fd(), std::ptr::null::<()>(), std::ptr::null::<()>())?;
        }
    }
    Ok(made)
}

/// A command about one entry of a map.
///
/// # Safety
/// Where the command takes a key or a value, it must be live and have the map's size for it.
unsafe fn element<K, V>(command: bpf_cmd, map: BorrowedFd<'_>, key: *const K, value: *const V) -> io::Result<()> {
    let mut attributes = attributes!(__bindgen_anon_2, |element| {
        element.map_fd = number(map);
        element.key = key as u64;
        element.__bindgen_anon_1.value = value as u64;
    });
    // SAFETY: passed on to the caller.
    unsafe { bpf(command, &mut attributes) }.map(drop)
}

/// A map whose keys have the size of `K`, and whose values that of `V`.
pub struct Table<K, V>(OwnedFd, PhantomData<(K, V)>);

impl<K: FromBytes, V: FromBytes> Table<K, V> {
    /// # Safety
    /// The map's keys and values must have the sizes of `K` and `V`, and it must not have a value for each core.
    pub unsafe fn new(descriptor: OwnedFd) -> Self {
        Self(descriptor, PhantomData)
    }

    /// Makes a map for `capacity` entries.
    pub fn create(capacity: u32) -> io::Result<Self> {
        let mut attributes = attributes!(__bindgen_anon_1, |create| {
            create.map_type = bpf_map_type::BPF_MAP_TYPE_HASH as u32;
            create.key_size = size_of::<K>() as u32;
            create.value_size = size_of::<V>() as u32;
            create.max_entries = capacity;
            create.map_flags = BPF_F_NO_PREALLOC;
        });
        // SAFETY: making a map takes no address, and this one has the right sizes.
        unsafe { Ok(Self::new(open(bpf_cmd::BPF_MAP_CREATE, &mut attributes)?)) }
    }

    /// What stands for it in an array of maps.
    pub fn number(&self) -> u32 {
        number(self.0.as_fd())
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let mut value = V::new_zeroed();
        // SAFETY: both have the map's sizes, and any bytes are a `V`.
        unsafe { element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, self.0.as_fd(), key, &raw mut value) }.ok()?;
        Some(value)
    }

    pub fn set(&self, key: &K, value: &V) -> io::Result<()> {
        /// The kernel hands out entries from a small cache, which it refills a moment after it runs dry.
        const RETRIES: usize = 8;
        // SAFETY: both have the map's sizes.
        let attempt = || unsafe { element(bpf_cmd::BPF_MAP_UPDATE_ELEM, self.0.as_fd(), key, value) };
        (0..RETRIES).fold(attempt(), |outcome, _| outcome.or_else(|_| attempt()))
    }

    /// Returns whether it was there.
    pub fn remove(&self, key: &K) -> bool {
        // SAFETY: the key has the map's size, and no value is taken.
        unsafe { element(bpf_cmd::BPF_MAP_DELETE_ELEM, self.0.as_fd(), key, std::ptr::null::<V>()) }.is_ok()
    }

    /// Visits every entry.
    pub fn for_each(&self, visit: impl FnMut(&K, &V)) {
        self.for_each_while(|| true, visit);
    }

    /// The same, for as long as `may_go_on` agrees before each batch.
    pub fn for_each_while(&self, may_go_on: impl Fn() -> bool, mut visit: impl FnMut(&K, &V)) {
        const BATCH_BYTES: usize = 128 << 10;
        let length = BATCH_BYTES / size_of::<(K, V)>();
        let mut keys: Vec<K> = std::iter::repeat_with(K::new_zeroed).take(length).collect();
        let mut values: Vec<V> = std::iter::repeat_with(V::new_zeroed).take(length).collect();
        // The kernel notes here how far it has got. The first batch starts from no address.
        let mut position = 0u64;
        let position = &raw mut position as u64;
        let mut from = 0;
        while may_go_on() {
            let mut attributes = attributes!(batch, |batch| {
                batch.map_fd = self.number();
                batch.in_batch = from;
                batch.out_batch = position;
                batch.keys = keys.as_mut_ptr() as u64;
                batch.values = values.as_mut_ptr() as u64;
                batch.count = length as u32;
            });
            // SAFETY: both arrays have room for the count, the position is a live word, and the count stays an integer.
            let (outcome, count) =
                unsafe { (bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, &mut attributes), attributes.batch.count) };
            // The last batch comes with "not found".
            if outcome.as_ref().err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound) {
                keys.iter().zip(&values).take(count as usize).for_each(|(key, value)| visit(key, value));
            }
            if outcome.is_err() {
                return;
            }
            from = position;
        }
    }
}
