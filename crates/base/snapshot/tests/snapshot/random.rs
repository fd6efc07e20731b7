//! Seeded property tests: whatever the shell does, undo gives the same tree back, and redo the changed one.

use fastrand::Rng;

use crate::world::{Tree, World, as_ordinary_user, assert_same};

/// `A` and `B` stand for paths, `M` for a mode, and `N` for a number. Many of these fail, which is part of the test.
const FILE_OPERATIONS: &[&str] = &[
    "echo N > A",
    "echo N >> A",
    "echo N > A",
    ": > A",
    "mkdir -p A",
    "mkdir -p A; echo N > A/b",
    "rm -f A",
    "rm -rf A",
    "mv -f A B",
    "mv -f A B",
    "cp -RP A B",
    "ln -sf c A",
    "ln -f A B",
    "ln -f A B",
    "chmod M A",
    "echo N > t; mv -f t A",
    "mv A t; mv B A; mv t B",
];

const GIT_OPERATIONS: &[&str] = &[
    "git add --all",
    "git add --all; git commit -m N",
    "git commit --amend -m N",
    "git reset --hard",
    "git reset --hard HEAD~",
    "git clean -fdx",
    "git stash -u",
    "git stash pop",
    "git checkout -b side/N",
    "git checkout -f main",
    "git branch -m side",
    "git tag -a N -m N",
    "git rm -r --cached .",
    "git status",
    "git reflog expire --expire=now --all; git gc --prune=now",
];

fn script(rng: &mut Rng, operations: &[&[&str]], count: usize) -> String {
    let path =
        |rng: &mut Rng| (0..rng.usize(1..=2)).map(|_| ["a", "b", "c"][rng.usize(..3)]).collect::<Vec<_>>().join("/");
    let mut lines = Vec::new();
    for _ in 0..count {
        let kind = operations[rng.usize(..operations.len())];
        let (a, b, mode) = (path(rng), path(rng), ["555", "700", "755", "750"][rng.usize(..4)]);
        let number = rng.u32(..100).to_string();
        let line = kind[rng.usize(..kind.len())].replace(" A", &format!(" {a}")).replace(" B", &format!(" {b}"));
        lines.push(line.replace(" M", &format!(" {mode}")).replace('N', &number));
    }
    lines.join("\n") + "\ntrue"
}

fn without_links(mut tree: Tree) -> Tree {
    tree.values_mut().for_each(|node| node.link_of = None);
    tree
}

fn check(seed: u64, setup: &str, operations: &[&[&str]]) {
    let (world, rng) = (World::new(setup), &mut Rng::with_seed(seed));
    let mut story = format!("seed {seed}\n{}", script(rng, operations, 14));
    world.try_sh(story.split_once('\n').unwrap().1);
    let (mut tracker, mut trees) = (world.start("run"), vec![world.tree()]);
    for step in 1..=5 {
        let (turn, script) = (tracker.before(step, &[]).unwrap(), script(rng, operations, 3));
        world.try_sh(&script);
        tracker.after(turn, false).unwrap();
        trees.push(world.tree());
        story += &format!("\n# step {step}\n{script}");
    }
    tracker.finish().unwrap();

    let applied = world.undo("run");
    assert_eq!(applied.conflicts, [], "{story}");
    world.assert_tree(&trees[0], &format!("the undo of {story}"));
    if world.history.last_undo(&world.workspace).unwrap().is_none() {
        return;
    }
    assert_eq!(world.redo().conflicts, [], "{story}");
    world.assert_tree(&trees[5], &format!("the redo of {story}"));

    // Restored files are new inodes, so an older record can no longer tell which of them to join.
    let step = rng.usize(1..=5);
    let applied = world.history.plan_undo("run", Some(step as u32), None).unwrap().apply().unwrap();
    assert_eq!(applied.conflicts, [], "{story}");
    let expected = without_links(trees.swap_remove(step - 1));
    assert_same(&without_links(world.tree()), &expected, &format!("the undo from step {step} of {story}"));
}

#[test]
fn file_operations_are_reversible() {
    as_ordinary_user(|| {
        (0..40).for_each(|seed| check(seed, "mkdir a b; echo 1 | tee a/a a/b b/a > c", &[FILE_OPERATIONS]))
    });
}

#[test]
#[ignore = "needs git"]
fn git_operations_are_reversible() {
    let setup =
        "git init -q --template=; mkdir a; echo 1 | tee a/a a/b > b; echo c > .gitignore; git add .; git commit -qm 0";
    (0..15).for_each(|seed| check(seed, setup, &[FILE_OPERATIONS, GIT_OPERATIONS]));
}
