//! What someone meant by a name that does not exist.

/// No name is longer, and comparing two takes the product of their lengths.
pub(super) const MAX_NAME: usize = 100;

/// The `known` name that is nearest to `typed`, unless all are far from it.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = (typed.len() <= MAX_NAME).then(|| typed.to_lowercase())?;
    let scored = known.into_iter().filter(|name| name.len() <= MAX_NAME).filter_map(|name| {
        let (edits, longer) = (strsim::osa_distance(&typed, &name.to_lowercase()), typed.len().max(name.len()));
        let is_part = typed.len().min(name.len()) > 3 && (name.contains(&typed) || typed.contains(name));
        (edits <= 1 || edits * 3 <= longer || is_part).then_some((edits, name))
    });
    scored.min().map(|(_, name)| name)
}

/// The end of a complaint that `typed` is not among the `known` names. It is empty if none is near.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    suggest(nearest(typed, known).as_slice())
}

pub(super) fn suggest(names: &[&str]) -> String {
    if names.is_empty() { String::new() } else { format!("; did you mean `{}`?", names.join("` or `")) }
}
