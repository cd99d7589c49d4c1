//! Follows a page of the manual as its reader would, and compares what the commands print.
//!
//! A `console` block has commands after `$ `, each followed by its output, where `...` stands for any lines.
//! Lines may come in any order, and times, sizes and long numbers may differ. A block that opens with a
//! language and a name is saved as that file. What the reader does by hand stands in a comment:
//! `<!-- until COMMAND -->`, `<!-- power off 2 -->`, `<!-- power on 2 -->` or `<!-- go to 2 -->`.

use std::path::Path;
use std::process::Command;

use crate::{Launch, Sandbox, Testbed, wait_until};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// `page` is relative to the repository. Without a test bed, the page must name its agent.
pub fn follow(page: &str, sandbox: &Sandbox, bed: Option<&Testbed>) {
    let text = std::fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
    std::os::unix::fs::symlink(format!("{ROOT}/examples"), sandbox.path("examples")).unwrap();
    let mut reader = Reader { sandbox, bed, host: 1, commands: 0, mismatches: Vec::new() };
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if let Some(opening) = line.strip_prefix("```") {
            let block = lines.by_ref().take_while(|&line| line != "```");
            let block = String::from_iter(block.map(|line| format!("{line}\n")));
            match opening.split_once(' ') {
                Some((_, name)) => sandbox.write(name, block),
                None if opening == "console" => reader.type_all(&block),
                None => {}
            }
        } else if let Some(step) = line.strip_prefix("<!-- ") {
            reader.do_by_hand(step.trim_end_matches(" -->"));
        }
    }
    assert!(reader.commands > 0, "{page} has no commands");
    assert!(reader.mismatches.is_empty(), "{page} is stale:\n{}", reader.mismatches.join("\n"));
}

struct Reader<'a> {
    sandbox: &'a Sandbox,
    bed: Option<&'a Testbed>,
    host: usize,
    commands: usize,
    mismatches: Vec<String>,
}

impl Reader<'_> {
    fn shell(&self, line: &str) -> Command {
        let mut shell = match self.bed {
            Some(bed) => bed.shell_on(self.host, line),
            None => self.sandbox.shell(line),
        };
        shell.env_remove("RLAUNCH_CONFIG_LAUNCH_AGENT");
        shell
    }

    fn type_all(&mut self, block: &str) {
        // If a command hangs, this shows the state of its DVM.
        let _dvm = self.bed.map(|bed| bed.dvm_from(self.host));
        for exchange in format!("\n{}", block.replace("\\\n", "")).split("\n$ ").skip(1) {
            let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
            // A failed test shows these, up to a command that hangs.
            eprintln!("$ {command}");
            let run = self.shell(&format!("exec 2>&1\n{command}")).run();
            let printed = run.stdout.replace(self.sandbox.home().to_str().unwrap(), "/home/me");
            if !agrees(shown, &printed) || (shown.is_empty() && run.code != 0) {
                self.mismatches.push(format!("$ {command}\n{printed}(exit code {})", run.code));
            }
            eprint!("{printed}");
            self.commands += 1;
        }
    }

    fn do_by_hand(&mut self, step: &str) {
        if let Some(command) = step.strip_prefix("until ") {
            return wait_until(command, || self.shell(command).run().code == 0);
        }
        let (verb, host) = step.rsplit_once(' ').expect("a step names a host");
        let bed = self.bed.expect("the page needs test hosts");
        let host = host.parse().unwrap();
        match verb {
            "power off" => bed.lose_power(&[host]),
            "power on" => bed.heal(host),
            "go to" => self.host = host,
            _ => panic!("`{step}` is no step"),
        }
    }
}

fn agrees(shown: &str, printed: &str) -> bool {
    let mut unmatched = Vec::from_iter(printed.lines().map(steady_words));
    let has_all = shown.lines().filter(|&line| line != "...").map(steady_words).all(|line| {
        unmatched.iter().position(|it| *it == line).map(|at| unmatched.swap_remove(at)).is_some()
    });
    has_all && (unmatched.is_empty() || shown.lines().any(|line| line == "..."))
}

/// Leaves out what differs from run to run.
fn steady_words(line: &str) -> Vec<&str> {
    let is_figure = |word: &str| {
        let is_long = word.len() > 2 && !word.contains('/');
        word.starts_with(|it: char| it.is_ascii_digit()) && (is_long || word.ends_with('s'))
    };
    let words = line.split([' ', ',', ';', '(', ')']).filter(|word| !word.is_empty());
    words.map(|word| if is_figure(word) { "#" } else { word }).collect()
}

#[cfg(test)]
mod tests {
    use super::agrees;

    #[test]
    fn only_the_order_and_the_figures_may_differ() {
        assert!(agrees("a  2 in 3s\nb (pid 4182)", "b (pid 99123)\na 2 in 1.5s\n"));
        assert!(agrees("a\n...", "b\na\n"));
        for (shown, printed) in [("a 2", "a 3"), ("a", "a\nb"), ("a\na\n...", "a\nb"), ("", "a")] {
            assert!(!agrees(shown, printed), "{shown}");
        }
    }
}
