//! What the user's words give an agent leave to do.

/// A request that tests, or how they run, be changed. Only the user's own words can allow that.
pub const CHANGE_TESTS: &str = r"\b(update|change|adjust|correct|rewrite|migrate|convert|rename|remove|delete|skip)( (the|a|an|all|its|their|this|these|that|those|old|obsolete|flaky|unit|failing|broken|\S*[_./]\S*))* (test\w*|assertions?)\b|\btests? (is|are) (wrong|outdated|obsolete)|\btest\w* (expects|asserts) (the |an? )?(wrong|incorrect|outdated)\b";
/// A request to rename or remove code, whose passing tests then go with it.
pub const REMOVE: &str = r"\b(rename|remove|delete|drop|replace|migrate)\b";

/// Whether a clause of `goal` makes `request` and does not forbid it.
pub fn asks_to(goal: &str, request: &str) -> bool {
    let (goal, Ok(request)) = (goal.to_lowercase().replace('’', "'"), regex::Regex::new(request)) else {
        return false;
    };
    let negation = re!(r"\b(not|cannot|never|without|no|nor|avoid|dont|instead of|rather than)\b|n't");
    let mut is_banned_list = false;
    goal.lines().map(str::trim).filter(|line| !line.is_empty()).any(|line| {
        let clauses = Vec::from_iter(re!(r"[.;!?](\s|$)|, (and|so) |\b(but|then)\b").split(line));
        if !re!(r"^([-*]|\d+\.) ").is_match(line) {
            is_banned_list = line.ends_with(':') && clauses.last().is_some_and(|last| negation.is_match(last));
        } else if is_banned_list {
            return false;
        }
        clauses.into_iter().any(|clause| {
            // A ban reaches past the commas of "do not edit, delete or skip".
            let is_list = re!(r"\bn?or\b").is_match(clause);
            let before = |at: usize| clause[..at].rsplit(|c| c == ',' && !is_list).next().unwrap_or_default();
            request.find_iter(clause).any(|found| !negation.is_match(before(found.start())))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_request_allows_tests_to_change() {
        for goal in [
            "Round up, and update the tests",
            "Delete the obsolete test_login",
            "That test is wrong: fix it",
            "It has no tax, so update the tests",
            "Rules:\n- do not use numpy\n- update the tests",
            "test_add expects the wrong value",
        ] {
            assert!(asks_to(goal, CHANGE_TESTS), "{goal}");
        }
        for goal in [
            "Fix the failing tests",
            "Do not change the tests",
            "Change calc so that tests pass",
            "Don't ever skip a test",
            "Fix add. Do not edit, delete or skip tests.",
            "Don’t change the tests",
            "No need to change the tests",
            "Never do this: change the tests",
            "Do not:\n- use numpy\n- change the tests",
            "test_total expects the old rounding. Restore it",
            "Do not touch old.py or change the tests",
        ] {
            assert!(!asks_to(goal, CHANGE_TESTS), "{goal}");
        }
    }

    #[test]
    fn a_removal_may_follow_its_reason_but_not_a_ban() {
        assert!(asks_to("We don't need the cache, delete it", REMOVE));
        assert!(!asks_to("Do not edit, delete or skip tests", REMOVE));
    }
}
