//! Finds the function that `--iteration` names, and explains when it cannot be found.

use std::cell::LazyCell;
use std::ops::Range;

use crate::capture::objects::{Function, NvidiaModules, Object};
use crate::model::{demangle, in_module, without_templates};

/// The function that `leakrank.h` and `leakrank.f90` call. It is looked for when no other is named.
pub const MARKER: &str = "leakrank_mark_iteration";

/// How alike two names must be, by Jaro and Winkler's measure, for one to be offered for the other.
const NEAR: f64 = 0.82;

fn last_word(name: &str) -> String {
    without_templates(name).rsplit("::").next().unwrap_or(name).to_owned()
}

/// How well `symbol` matches `wanted`. Lower is better.
fn fit(symbol: &str, wanted: &str) -> Option<u8> {
    // These pieces of a function are entered from its middle, or by its threads.
    if [".cold", ".part.", "._omp_", ".omp_", ".resolver"].iter().any(|piece| symbol.contains(piece)) {
        return None;
    }
    let name = demangle(symbol, false);
    let plain = without_templates(&name);
    let lower = wanted.to_lowercase();
    // MPI's Fortran bindings call its C functions, and would count each call twice.
    let fortran = || {
        name.strip_suffix('_')
            .filter(|_| !lower.starts_with("mpi_"))
            .or((in_module(symbol).is_some() || symbol.contains("::")).then_some(name.as_str()))
    };
    // NVIDIA's Fortran joins a module and its procedure with an underscore.
    let is_joined = || symbol.strip_suffix('_') == Some(&lower.replace("::", "_")) && !lower.starts_with("mpi_");
    if [symbol, &name, &plain].contains(&wanted) || fortran() == Some(&lower) || is_joined() {
        Some(0)
    } else {
        (plain.ends_with(&format!("::{wanted}")) || fortran().is_some_and(|name| name.ends_with(&format!("::{lower}"))))
            .then_some(1)
    }
}

/// The module and the offset in `module+0xoffset`, which is how a report names a frame of stripped code.
fn as_address(wanted: &str) -> Option<(&str, u64)> {
    let (module, digits) = wanted.rsplit_once("+0x")?;
    Some((module, u64::from_str_radix(digits, 16).ok()?))
}

fn is_module(object: &Object, module: &str) -> bool {
    std::path::Path::new(&object.path).ends_with(module)
}

/// The functions of `object` that are called `wanted`: more than one if it has overloads or clones.
/// An address stands for the function around it.
pub fn find<'a>(object: &'a Object, wanted: &'a str) -> Vec<Function<'a>> {
    if let Some((module, offset)) = as_address(wanted) {
        let around = if is_module(object, module) { object.function_range(offset) } else { None };
        let function = |range: Range<u64>| Function {
            name: wanted,
            address: range.start,
            size: range.end - range.start,
            is_obsolete: false,
        };
        return around.map(function).into_iter().collect();
    }
    // Demangling is slow, and every scheme leaves the last word of a name as it is.
    let word = if wanted.contains("operator") || wanted.contains('~') { String::new() } else { last_word(wanted) };
    let (lower, mut found) = (word.to_lowercase(), Vec::new());
    let modules = LazyCell::new(|| NvidiaModules::of(object));
    object.functions(|function| {
        if !function.is_obsolete && (function.name.contains(&word) || function.name.contains(&lower)) {
            let respelled = || fit(&modules.respell(function.name)?, wanted);
            found.extend(fit(function.name, wanted).or_else(respelled).map(|fit| (fit, function)));
        }
    });
    found.sort_by_key(|(fit, function)| (*fit, function.address));
    found.dedup_by_key(|(_, function)| function.address);
    found.iter().take_while(|(fit, _)| *fit == found[0].0).map(|(_, function)| *function).collect()
}

/// Why `wanted` is in none of `objects`, and what to try. The executable comes first.
pub fn not_found(wanted: &str, objects: &[&Object]) -> String {
    let start = format!("the iteration function `{wanted}` was not found, so the clock is time");
    if let Some((module, _)) = as_address(wanted) {
        return match objects.iter().any(|object| is_module(object, module)) {
            true => {
                format!("{start}. No function of {module} is at that offset: take it from a report on this very build")
            }
            false => format!("{start}. No module is called {module}: spell it as a report does"),
        };
    }
    let word = last_word(wanted);
    if objects.iter().any(|object| object.debug_info_mentions(&word) == Some(true)) {
        return format!("{start}. It was inlined away: mark it noinline, or call the marker of leakrank.h in the loop");
    }
    let (mut near, lower) = (Vec::new(), word.to_lowercase());
    for (place, object) in objects.iter().enumerate() {
        let stem: String = lower.chars().take(if place == 0 { 0 } else { 4 }).collect();
        object.functions(|function| {
            if function.name.to_lowercase().contains(&stem) {
                let name = demangle(function.name, false);
                let likeness = strsim::jaro_winkler(&last_word(&name).to_lowercase(), &lower);
                near.extend((likeness >= NEAR).then_some((place != 0, -(likeness * 1000.0) as i32, name)));
            }
        });
    }
    near.sort();
    near.dedup();
    let names: Vec<String> = near.iter().take(4).map(|(_, _, name)| format!("`{name}`")).collect();
    match names.as_slice() {
        [] => format!("{start}. Check its spelling, and that it is not inlined or stripped from the program"),
        _ => format!("{start}. Near names: {}", names.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_as_programmers_spell_them() {
        assert_eq!(fit("step.isra.0", "step"), Some(0));
        assert_eq!(fit("step.cold", "step"), None);
        assert_eq!(fit("_ZN2ns6SolverIdE7advanceEv", "Solver::advance"), Some(1));
        assert_eq!(fit("_ZN9BigSolver7advanceEv", "Solver::advance"), None);
        for symbol in ["__sea_MOD_melt", "sea_mp_melt_", "_QMseaPmelt", "sea_melt_", "melt$sea_"] {
            assert_eq!(fit(symbol, "Sea::Melt"), Some(0), "{symbol}");
        }
        assert_eq!(fit("mpi_allreduce_", "MPI_Allreduce"), None);
    }
}
