//! Functions that an error or the goal asks for and nobody has written, and where they belong.

use super::blame::{Part, Target};
use super::project::Project;
use super::text::{mentions, squash, words};

/// The functions that the errors in `detail` say do not exist. `user` is the file that wanted them.
pub fn from_errors(project: &Project, goal: &str, detail: &str, user: Option<usize>) -> Vec<Target> {
    let absent = re!(
        r"(?x) (?: cannot\simport\sname | has\sno\sattribute | export\snamed | no\sexported\smember | cannot\sfind\sfunction
                 | method\snamed | item\snamed | unresolved\simports? | undefined: | no\sfield\sor\smethod )
               \s[`']?(?:\w+(?:::|\.))*(\w+)
             | (\w+)'?\)?\sis\snot\s(?:defined|a\sfunction) | Named\sexport\s'(\w+)"
    );
    let found = detail.lines().filter_map(|line| {
        let name = absent.captures(line)?.iter().skip(1).flatten().next()?.as_str();
        // An unknown name in the project's own code is more often a slip than a function to write.
        let called =
            project.files.iter().flat_map(|file| &file.outline.functions).any(|user| user.calls.contains(name));
        let builtin = re!(r"'(NoneType|str|int|float|list|dict|tuple|set)' object").is_match(line);
        (called && !builtin).then(|| place(project, name, line, goal, user)).flatten()
    });
    found.take(8).collect()
}

/// The functions that `goal` says to add.
pub fn from_goal(project: &Project, goal: &str) -> Vec<Target> {
    let request = re!(
        r"(?xi) \b(?:add|write|implement|create|define)\s(?:(?:a|an|the|new|missing|public|helper|function|method|called|named)\s)*
          (?: `(?:\w+(?:\.|::))?(\w+)[`(] | (?:\w+(?:\.|::))?(\w+)\( | ([a-z]+_\w+|(?-i:[a-z]+[A-Z]\w+))[\s,] )"
    );
    let names = request.captures_iter(goal).filter_map(|found| Some(found.iter().skip(1).flatten().next()?.as_str()));
    names.take(8).filter_map(|name| place(project, name, goal, goal, None)).collect()
}

/// Where `name` should be written, unless it exists. `hint` may name its class or module.
fn place(project: &Project, name: &str, hint: &str, goal: &str, user: Option<usize>) -> Option<Target> {
    let user = user.map(|file| &project.files[file]);
    let hinted = |owner: &str| words(hint).any(|word| squash(word) == squash(owner));
    let is_method = re!(r"object has|method|item named|\w\.\w+ is not a").is_match(hint);
    let owners = project.ids().filter(|id| !project.is_test(*id)).filter_map(|id| {
        let owner = project.function(id).owner.as_ref()?;
        let qualified = [".", "::"].iter().any(|dot| hint.contains(&format!("{owner}{dot}{name}")));
        (qualified || is_method && hinted(owner)).then_some((id.0, owner.clone()))
    });
    let (home, owner) = owners.min().unzip();
    if project.named(name).iter().any(|id| owner.is_none() || project.function(*id).owner == owner) {
        return None;
    }
    let files = project.files.iter().enumerate().filter(|(_, file)| !file.test);
    let files = files.filter(|(_, file)| user.is_none_or(|user| user.language.keyword == file.language.keyword));
    let likeliest = files.max_by_key(|(_, file)| {
        let imported = user.is_some_and(|user| mentions(&user.source, file.module()));
        let paired = user.is_some_and(|user| user.path.contains(file.module()));
        (file.named_in(goal), mentions(hint, file.module()), paired, imported, file.module() == "lib")
    });
    Some(Target { file: home.or(likeliest.map(|(at, _)| at))?, part: Part::Missing { name: name.into(), owner } })
}
