//! The command's environment.

/// The `NAME=value` entries of `original`, which each end in a NUL, with those of `added` set. A value for
/// `LD_PRELOAD` or `ASAN_OPTIONS`, which are lists, goes before the user's own.
pub fn merge<'a>(original: &[u8], added: impl Iterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
    let mut environment: Vec<Vec<u8>> =
        original.split(|&byte| byte == 0).filter(|entry| !entry.is_empty()).map(<[u8]>::to_vec).collect();
    for entry in added {
        let Some(name) = entry.iter().position(|&byte| byte == b'=').map(|end| &entry[..=end]) else { continue };
        match environment.iter_mut().find(|old| old.starts_with(name)) {
            Some(old) if matches!(name, b"LD_PRELOAD=" | b"ASAN_OPTIONS=") => {
                *old = [entry, b":", &old[name.len()..]].concat()
            }
            Some(old) => *old = entry.to_vec(),
            None => environment.push(entry.to_vec()),
        }
    }
    environment
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_preload_joins_the_users_and_any_other_variable_replaces_theirs() {
        let added = ["LD_PRELOAD=ours.so", "HOME=/home/a", "", "NEW=1"].map(str::as_bytes);
        let merged = super::merge(b"HOMEPAGE=x\0HOME=/root\0LD_PRELOAD=theirs.so\0", added.into_iter());
        assert_eq!(merged.join(&b' '), b"HOMEPAGE=x HOME=/home/a LD_PRELOAD=ours.so:theirs.so NEW=1");
    }
}
