//! How Fortran compilers spell what belongs to a module. CMake's FortranCInterface lists the same spellings.

/// `module::name` for the symbol of a module's procedure or variable.
///
/// NVIDIA's `module_name_` cannot be told from a plain name here. The tracer, which has all symbols, respells those.
pub fn in_module(symbol: &str) -> Option<String> {
    let gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let vendors = symbol.strip_suffix('_').filter(|inner| inner.starts_with(|first: char| first.is_ascii_lowercase()));
    let intel = || vendors?.split_once("_mp_");
    // Cray puts the innermost first: `name$module_`, or `name$host$module_`.
    let cray = || vendors.filter(|inner| inner.contains('$')).map(|inner| inner.rsplit('$').collect::<Vec<_>>());
    let parts =
        cray().or_else(|| gnu().or_else(intel).map(<[&str; 2]>::from).map(Vec::from)).or_else(|| flang(symbol))?;
    Some(parts.join("::"))
}

/// After `_Q`, each name follows a capital that says what it is: a module, submodule, host, procedure or variable.
fn flang(symbol: &str) -> Option<Vec<&str>> {
    let rest = symbol.strip_prefix("_Q")?;
    let is_tag = |letter: char| letter.is_ascii_uppercase();
    let tags: String = rest.chars().filter(|&letter| is_tag(letter)).collect();
    let is_known = rest.starts_with(is_tag) && matches!(tags.trim_start_matches(['M', 'S', 'F']), "P" | "E");
    let names = tags.chars().zip(rest.split(is_tag).skip(1));
    is_known.then(|| names.filter(|&(tag, name)| tag != 'S' && !name.is_empty()).map(|(_, name)| name).collect())
}

pub fn is_fortran(file: &str) -> bool {
    let extension = file.rsplit('.').next().unwrap_or_default();
    ["f", "for", "ftn", "f77", "f90", "f95", "f03", "f08"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

#[cfg(test)]
mod tests {
    use super::in_module;

    #[test]
    fn each_compilers_spelling_is_known_and_no_other() {
        for symbol in
            ["__sea_ice_MOD_melt", "sea_ice_mp_melt_", "melt$sea_ice_", "_QMsea_icePmelt", "_QMsea_iceSpartPmelt"]
        {
            assert_eq!(in_module(symbol).as_deref(), Some("sea_ice::melt"), "{symbol}");
        }
        assert_eq!(in_module("mp_mp_mp_sum_").as_deref(), Some("mp::mp_sum"));
        assert_eq!(in_module("_QMiceFmeltPdrip").as_deref(), Some("ice::melt::drip"));
        for symbol in ["melt_", "ice_mp_melt", "_QQmain", "_Quit", "_ZN6ice_mp_4meltERS_"] {
            assert_eq!(in_module(symbol), None, "{symbol}");
        }
    }
}
