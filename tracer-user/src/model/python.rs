//! What a recording says of Python by names and paths alone.

/// The name of the mapping that Python's arenas are to a pointer scan.
pub const PYTHON_OBJECTS: &str = "[Python objects]";
/// The file that the interpreter's own code for `import` has.
pub const IMPORT_SYSTEM: &str = "<frozen importlib._bootstrap>";

const PACKAGE_DIRECTORIES: [&str; 2] = ["/site-packages/", "/dist-packages/"];

/// What follows the directory of packages, if the path is in one: `numpy/core/numeric.py`.
pub fn package_part(path: &str) -> Option<&str> {
    PACKAGE_DIRECTORIES.iter().find_map(|directory| Some(path.rsplit_once(directory)?.1))
}

/// What follows that, or else the standard library's directory: `json/decoder.py`.
pub fn installed_part(path: &str) -> Option<&str> {
    let in_standard_library = || {
        let (prefix, rest) = path.rsplit_once("/python3.")?;
        let (version, inner) = rest.split_once('/')?;
        let is_version = version.trim_end_matches('t').parse::<u8>().is_ok();
        (is_version && (prefix.ends_with("/lib") || prefix.ends_with("/lib64"))).then_some(inner)
    };
    package_part(path).or_else(in_standard_library)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn installed_files_are_known_wherever_python_is() {
        for (path, inner) in [
            ("/home/a/venv/lib/python3.12/site-packages/numpy/core.py", Some("numpy/core.py")),
            ("/usr/lib/python3/dist-packages/six.py", Some("six.py")),
            ("/opt/site/lib64/python3.9/json/decoder.py", Some("json/decoder.py")),
            ("/home/a/python3.11/run.py", None),
            ("/home/a/lib/python3.notes/run.py", None),
        ] {
            assert_eq!(installed_part(path), inner);
        }
    }
}
