//! What a name that does not exist was probably meant to be.

/// The comparison is quadratic, and clients choose the names of groups.
const MAX_CHARS: usize = 256;

/// The nearest of `names`, if it is no more than a slip or two away, or starts with `name`.
pub fn nearest<T: AsRef<str>>(name: &str, names: impl IntoIterator<Item = T>) -> Option<T> {
    let fold = |text: &str| String::from_iter(text.chars().take(MAX_CHARS)).to_lowercase();
    let name = fold(name);
    let length = name.chars().count();
    let near = names.into_iter().filter_map(|each| {
        let other = fold(each.as_ref());
        let distance = strsim::osa_distance(&name, &other);
        let is_near = distance <= (length + 1) / 3 || (length >= 3 && other.starts_with(&name));
        is_near.then_some((distance, each))
    });
    near.min_by_key(|each| each.0).map(|each| each.1)
}

/// ` (did you mean "x"?)`, or nothing.
pub fn hint<T: AsRef<str>>(name: &str, names: impl IntoIterator<Item = T>) -> String {
    let found = nearest(name, names);
    found.map_or_else(String::new, |near| {
        format!(" (did you mean {:?}?)", near.as_ref())
    })
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn a_slip_is_found_and_a_different_name_is_not() {
        let names = ["a", "orders", "orders-eu", "payments.v2"];
        for (given, meant) in [
            ("odrers", Some("orders")),
            ("ORDERS", Some("orders")),
            ("orders_eu", Some("orders-eu")),
            ("pay", Some("payments.v2")),
            ("logs", None),
            ("b", None),
        ] {
            assert_eq!(nearest(given, names), meant, "{given}");
        }
    }
}
