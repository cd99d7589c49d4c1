//! The manual says what the program does.

use std::fs;
use std::path::{Path, PathBuf};

use rlaunch_integration::{Launch, Sandbox, guide};

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = ["", "docs", "docs/guides"].map(|it| fs::read_dir(root.join(it)).unwrap());
    let paths = files.into_iter().flatten().map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

fn long_options(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '-');
    words.filter(|word| word.starts_with("--") && !word.ends_with('-'))
}

#[test]
fn the_readme_and_the_guide_to_task_lists_can_be_followed() {
    for page in ["README.md", "docs/guides/task-list.md"] {
        let sandbox = Sandbox::default();
        guide::follow(page, &sandbox, None);
        sandbox.await_nothing_left();
    }
}

#[test]
fn the_tables_have_every_option_and_no_other() {
    let (sandbox, page) = (Sandbox::default(), include_str!("../../../docs/options.md"));
    let help = sandbox.rlaunch("-help").run().succeeds().stdout;
    let listed = Vec::from_iter(long_options(page));
    assert_eq!(Vec::from_iter(long_options(&help).filter(|it| !listed.contains(it))), [""; 0]);
    let names = page.lines().filter(|line| line.starts_with("| `-"));
    let names = names.flat_map(|row| row.split('|').take(3).flat_map(long_options));
    let is_unknown = |option: &&str| {
        sandbox.rlaunch(&format!("--dry-run {option}")).run().stderr.contains("is not supported")
    };
    assert_eq!(Vec::from_iter(names.chain(["--no-such"]).filter(is_unknown)), ["--no-such"]);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        title.replace(|it: char| !it.is_alphanumeric() && it != '-', "")
    };
    for page in pages() {
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let mut anchors = text.lines().filter(|line| line.starts_with('#')).map(anchor);
            let is_there = heading.is_empty() || anchors.any(|it| it == heading);
            assert!(target.exists() && is_there, "{}: {link}", page.display());
        }
    }
}
