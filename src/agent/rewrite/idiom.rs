//! What prompts and replies look like in each language.

use crate::code::Language;

/// One language's habits.
pub struct Idiom {
    /// Where a model has finished the function and starts on a demonstration. Some servers take four stops at most.
    pub stops: [&'static str; 3],
    /// What goes before the name of a new function, and of a new method.
    pub declare: [&'static str; 2],
    /// What a lone method needs around it to parse.
    pub class: [&'static str; 2],
    /// Imports that a reply begun at the signature has no place for: a template, and the names it serves.
    pub imports: &'static [(&'static str, &'static str)],
}

const PYTHON: Idiom = Idiom {
    stops: ["\nassert ", "\nprint(", "\n# Test"],
    declare: ["def ", "def "],
    class: ["class _:\n", ""],
    imports: &[
        ("import {}", "re. math. string. itertools. functools. collections. heapq. bisect. json. os. copy. datetime."),
        ("from collections import {}", "Counter( defaultdict( deque( OrderedDict("),
        ("from functools import {}", "reduce("),
        ("from itertools import {}", "groupby( accumulate( zip_longest("),
        ("from math import {}", "sqrt( ceil( floor( gcd("),
    ],
};

const RUST: Idiom = Idiom {
    stops: ["\nfn main(", "\n#[test]", "\n#[cfg(test)]"],
    declare: ["pub fn ", "pub fn "],
    class: ["impl T {\n", "\n}"],
    imports: &[("use std::collections::{};", "HashMap: HashSet: BTreeMap: BTreeSet: VecDeque:")],
};

const GO: Idiom = Idiom {
    stops: ["\nfunc main(", "\nfunc Test", "\n// Test"],
    declare: ["func ", "func "],
    class: ["", ""],
    imports: &[("import \"{}\"", "strings. strconv. sort. slices. math. errors. fmt. unicode. bytes. regexp.")],
};

const SCRIPT: Idiom = Idiom {
    stops: ["\nconsole.log(", "\nassert", "\n// Test"],
    declare: ["function ", ""],
    class: ["class _ {\n", "\n}"],
    imports: &[],
};

impl Idiom {
    /// The habits of `language`.
    pub fn of(language: &Language) -> &'static Self {
        match language.name {
            "Python" => &PYTHON,
            "Rust" => &RUST,
            "Go" => &GO,
            _ => &SCRIPT,
        }
    }
}
