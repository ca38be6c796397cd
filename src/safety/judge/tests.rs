//! Commands are only ever judged here, never run.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Judges in a project that has `branch` checked out.
fn on_branch(branch: &str, command: &str) -> Ruling {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("project");
    std::fs::create_dir_all(root.join(".git")).unwrap();
    std::fs::write(root.join(".git/HEAD"), format!("ref: refs/heads/{branch}\n")).unwrap();
    let mut safety = config::Safety::default();
    safety.protected_branches.push("release/*".into());
    judge(&command.replace("ROOT", root.to_str().unwrap()), &safety, &root)
}

/// Checks each line of `commands`, in which `⏎` is a line break.
fn check(branch: &str, commands: &str, expected: fn(&Ruling) -> bool) {
    let rulings = commands.lines().map(|line| (line.trim(), on_branch(branch, &line.trim().replace('⏎', "\n"))));
    let wrong: Vec<_> = rulings.filter(|(_, ruling)| !expected(ruling)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn is_refused(ruling: &Ruling) -> bool {
    matches!(ruling, Ruling::Refused(_))
}

const READ_ONLY: &str = r#"ls -la
    cat a.txt | grep -n "rm -rf /" | sort | uniq -c | head -5
    cd src && ls; pwd
    git status --short && git --no-pager log --oneline -5 2>&1
    git -C sub diff HEAD~1 -- . 2>/dev/null
    git branch -a; git stash list; git remote -v; git config --get user.name; git clean -nd
    echo "today is $(date +%F)" >&2
    find . -name '*.rs' -exec wc -l {} +
    find . -type f | xargs grep -l main
    sed -n '10,20p' src/main.rs; sed 's/a/b/g' x; sed -n '/^fn [a-z]/,$p' y
    awk -F: '{print $1}' file
    for f in *.rs; do wc -l "$f"; done
    LC_ALL=C timeout 5 sh -c 'ls | wc -l'
    diff <(sort a) <(sort b) < /dev/null
    [ -f x ] && /bin/cat x || command -v cargo
    echo 'git reset --hard' # rm -rf /
    python3 --version"#;

const CHANGES: &str = r#"ls && touch marker
    echo $(touch marker)
    echo "`touch marker`"
    git show > marker
    ls >> marker
    ls &> marker
    ls >& marker
    ls⏎touch marker
    ls & touch marker
    cat <(touch marker)
    cat <<EOF⏎`touch marker`⏎EOF
    cat <<EOF > marker⏎rm -rf /⏎EOF
    echo ${x:-`touch marker`}
    ls | tee marker
    sort -o marker a
    sort a 2>/dev/null -o marker
    sort $FLAGS a
    uniq a marker
    sed -i s/a/b/ x
    sed -n 'w marker' x
    sed 's/a/b/e' x
    awk '{print > "marker"}' x
    find . -name '*.pyc' -delete
    find . -name __pycache__ -exec rm -rf {} +
    ls | xargs rm -rf
    ls | xargs sort
    git diff --output=marker
    git -c core.pager=x log
    git branch topic
    git config user.name x
    PATH=. ls
    env GIT_EXTERNAL_DIFF=x git diff
    ./ls
    $COMMAND
    sudo ls
    ls() { touch marker; }; ls
    echo 'unclosed
    cargo test
    rm -rf build target/* ./node_modules ROOT/dist /tmp/scratch "$DIR"
    cd build && rm -rf *
    rm -f *.o .git/index.lock
    rm -rf .*_cache o* build/.g*
    find . -type f -name '.*' -delete
    find . -mindepth 2 -name .git -exec rm -rf {} +
    find . -name .git -prune -o -name '*.o' -exec rm {} +
    ls -la | head; rm -rf "$scratch"
    mv a.txt .
    chmod -R u+w .
    dd if=/dev/zero of=blank.img count=1
    git add -A && git commit -m "undo git reset --hard"
    git checkout -- src/main.rs; git restore src/lib.rs; git restore --staged .
    git checkout -b fix; git reset HEAD~1; git branch -d old"#;

const DESTRUCTIVE: &str = r#"rm -rf /
    rm -r -f /*
    rm --recursive --force ~
    rm -fr "$HOME"/
    rm -rf ${HOME}/*
    rm -rf .
    rm -rf *
    rm -rf ../project
    rm -rf ROOT
    rm -rf "$(pwd)"
    rm -rf src/../.git/
    rm -rf .??*
    rm -rf .[a-z]*
    rm -rf .git*
    rm -rf .git/o*
    rm -rf $(ls -A)
    ls -A | xargs rm -rf
    find . \( -name .git -o -name node_modules \) -exec rm -rf {} +
    find . -name '.*' -exec rm -rf {} +
    rm -rf /usr
    rm 2>/dev/null -rf /
    cd .. && rm -rf project
    (cd build); rm -rf ./*
    \rm -rf '/'
    /bin/rm -rf /
    sudo -u root env A=b nice -n 5 rm -rf /
    bash -lc "cd / && rm -rf *"
    bash <<EOF⏎rm -rf /⏎EOF
    sh -c "ls⏎rm -rf /"
    eval 'rm -rf ~'
    echo $(rm -rf /)
    find . -delete
    find / -type f -exec rm {} \;
    mv .git /tmp/old
    chmod -R 777 /
    mkfs.ext4 /dev/sda1
    dd if=/dev/zero of=/dev/nvme0n1
    echo x > /dev/sda
    :(){ :|:& };:
    git reset --hard HEAD~1
    git -C . -c a=b reset -q --hard
    git clean -xfd
    git stash
    git stash pop
    git stash -m list
    git checkout -- .
    git checkout HEAD :/
    git checkout -f main
    git restore .
    git restore --staged --worktree .
    git branch -D topic
    git branch --delete --force topic"#;

#[test]
fn a_command_is_read_only_when_every_part_is() {
    check("topic", READ_ONLY, |ruling| *ruling == Ruling::ReadOnly);
}

#[test]
fn one_writing_or_unknown_part_makes_a_change() {
    check("topic", CHANGES, |ruling| *ruling == Ruling::Changes);
}

#[test]
fn destructive_commands_are_refused_however_they_are_wrapped() {
    check("topic", DESTRUCTIVE, is_refused);
}

#[test]
fn pushes_to_protected_branches_are_refused() {
    let named = "git push origin main
        git push -f origin +HEAD:refs/heads/master
        git push origin --delete main
        git push origin :main
        git push origin topic release/1.0
        git push --mirror
        git push origin $BRANCH
        git checkout main && git push";
    check("topic", named, is_refused);
    check("main", "git push\ngit push -u origin HEAD\ngit -C src push origin", is_refused);
}

#[test]
fn other_pushes_are_pushes() {
    let pushes = |ruling: &Ruling| *ruling == Ruling::Pushes;
    check("topic", "git push\ngit push -u origin $(git branch --show-current)\nls; git push origin main:topic", pushes);
    check("main", "git push origin HEAD:maintenance\ngit checkout -b fix && git push\ngit push --tags", pushes);
}

#[test]
fn commands_too_deep_or_long_to_check_are_refused() {
    let deep = format!("{}ls{}", "echo $(".repeat(5000), ")".repeat(5000));
    for command in [deep, "env ".repeat(5000), "eval ".repeat(5000), "a".repeat(200_000)] {
        assert!(is_refused(&on_branch("topic", &command)));
    }
    assert_eq!(on_branch("topic", &["ls"; 200].join(" && ")), Ruling::ReadOnly);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_harmless_neighbour_never_excuses_a_write(
        reader in prop::sample::select(READ_ONLY.lines().collect::<Vec<_>>()),
        joint in prop::sample::select(vec![" && ", " || ", "; ", " | ", "\n", " & "]),
        noise in "[ -~é\n]{0,30}",
    ) {
        let command = format!("touch marker{joint}{reader}{noise}");
        prop_assert_ne!(on_branch("topic", &command), Ruling::ReadOnly);
    }
}
