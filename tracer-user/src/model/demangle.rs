//! Turns linkers' names into programmers' names.

use cpp_demangle::DemangleOptions;

use super::fortran;

/// The name of `symbol` as its programmer spells it, without parameters or the compiler's suffixes.
/// `is_fortran` says that its source is known to be Fortran, whose plain names end in an added underscore.
pub fn demangle(symbol: &str, is_fortran: bool) -> String {
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        let (whole, short) = (name.to_string(), format!("{name:#}"));
        // Rust's older scheme borrows C++'s, and differs from it by the hash at the end.
        if whole != short || symbol.starts_with("_R") {
            return short;
        }
    }
    let plain = symbol.split(['.', '@']).next().filter(|plain| !plain.is_empty()).unwrap_or(symbol);
    // glibc's debug information has the names by which it calls itself.
    let plain = plain.strip_prefix("__GI_").unwrap_or(plain);
    if plain.starts_with("_Z") {
        let options = DemangleOptions::new().no_params().no_return_type();
        let name = cpp_demangle::Symbol::new(plain).ok().and_then(|name| name.demangle_with_options(&options).ok());
        return name.map_or_else(|| symbol.to_owned(), |name| name.replace("[abi:cxx11]", ""));
    }
    if let Some(name) = fortran::in_module(plain) {
        return name;
    }
    if !plain.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return symbol.to_owned();
    }
    let name = match plain {
        // The profiling name is an alias, and the other is the one that programs call.
        _ if ["PMPI_", "PMPIX_", "pmpi_"].iter().any(|start| plain.starts_with(start)) => &plain[1..],
        _ if is_fortran && !plain.ends_with("__") => plain.strip_suffix('_').unwrap_or(plain),
        _ => plain,
    };
    name.to_owned()
}

/// `Solver::advance` for `Solver<double>::advance`.
pub fn without_templates(name: &str) -> String {
    let mut depth = 0u32;
    let outside = |&letter: &char| {
        let before = depth;
        depth = if letter == '<' { depth + 1 } else { depth.saturating_sub(u32::from(letter == '>')) };
        before == 0 && depth == 0
    };
    name.chars().filter(outside).collect()
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_are_spelled_as_their_programmers_would() {
        for (symbol, fortran, name) in [
            ("_ZN6Solver7advanceEi", false, "Solver::advance"),
            ("_ZN6Solver7advanceEi.isra.0", false, "Solver::advance"),
            ("_Znwm", false, "operator new"),
            ("_ZN3app4step17h0123456789abcdefE", false, "app::step"),
            ("__solver_mod_MOD_advance", false, "solver_mod::advance"),
            ("advance_", true, "advance"),
            ("advance_", false, "advance_"),
            ("step.constprop.0", false, "step"),
            ("PMPI_Issend", false, "MPI_Issend"),
            ("<img src=a.png>", false, "<img src=a.png>"),
        ] {
            assert_eq!(demangle(symbol, fortran), name);
        }
    }
}
