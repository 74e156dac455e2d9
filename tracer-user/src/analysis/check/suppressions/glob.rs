//! Wildcard matching, of letters and of frames alike, in time bounded by the product of the two lengths.

/// Whether `pattern` matches all of `items`. A part for which `is_any` holds stands for any run of items.
pub fn matches<P, T>(pattern: &[P], items: &[T], is_any: impl Fn(&P) -> bool, fits: impl Fn(&P, &T) -> bool) -> bool {
    let (mut part, mut item) = (0, 0);
    // Only the last wildcard ever needs to take more, since it can take whatever an earlier one could have.
    let mut retry = None;
    while item < items.len() {
        match (pattern.get(part), retry) {
            (Some(next), _) if is_any(next) => (part, retry) = (part + 1, Some((part + 1, item))),
            (Some(next), _) if fits(next, &items[item]) => (part, item) = (part + 1, item + 1),
            (_, Some((after, taken))) => (part, item, retry) = (after, taken + 1, Some((after, taken + 1))),
            (_, None) => return false,
        }
    }
    pattern[part..].iter().all(is_any)
}

/// `*` is any text and, if `has_single` is set, `?` is any one byte.
pub fn text(pattern: &str, text: &str, has_single: bool) -> bool {
    matches(
        pattern.as_bytes(),
        text.as_bytes(),
        |&byte| byte == b'*',
        |&byte, &other| byte == other || (has_single && byte == b'?'),
    )
}

#[cfg(test)]
mod tests {
    use super::text;

    #[test]
    fn wildcards_match_whole_names() {
        assert!(
            text("opal_*_grow*", "opal_free_list_grow_st", true)
                && text("m?lloc", "malloc", true)
                && text("*", "", true)
        );
        assert!(!text("alloc", "malloc", true) && !text("m?lloc", "malloc", false) && !text("a*b", "ab_", true));
    }

    #[test]
    fn a_pattern_of_many_wildcards_is_answered() {
        assert!(!text(&format!("{}b", "a*".repeat(200)), &"a".repeat(5000), true));
    }
}
