use std::io::Cursor;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::super::lines::Content;
use super::*;

/// Each is one command, as a shell reads it.
const WHOLE: &[&str] = &[
    "echo a \\\n  b",
    "echo a\\\nb",
    "echo a \\\\",
    "echo a # it's \\",
    "echo a#b 'c\n\n# d' \"e\n\\\"\"",
    "echo $'it\\'s' \"$'\" \\' $$'\\'",
    "echo `echo a\n` \"$(echo \")\"\n)\" ${x:-'}'\n} ${#x} $#",
    "echo $((1 << 2)) $[1<<2]; ((x = 16#f << (1)\n)); true",
    "true &&\n\n  # why\n  echo a |\n  cat",
    "cat <<END | cat\nit's (\n END\nEND",
    "cat <<-'A' 3<< \"B\"; cat <<<'c'\n\t$(\n\tA\nb\nB",
    "echo $(cat <<\\A\n)\nA\n)",
    "if true\nthen echo fi\nelif false; then :; else { :; } fi >/dev/null",
    "for x in done if\ndo\n  while false; do :; done\ndone",
    "for ((i = 0; i < 2; i++)); do\n  echo $i\ndone",
    "case a in\n  (if|b) echo esac;;\n  # it's\n  a) (echo a) ;&\n  *) echo b\nesac",
    "echo $(case a in a) echo a;; esac\n)",
    "(cd /\npwd) 2>&1",
    "{ echo }\n} &>/dev/null",
    "f()\n{\n  echo f\n}; f",
    "function g {\n  echo g\n}; g",
    "[[ a =~ ^(#|[[:alpha:]])$ &&\n  a < b ]] && echo if",
    "x=(for # it's\n  b); echo ${x[0]} {1..3} {",
    "diff <(echo a\n) <(echo a) > >(cat)",
    "! time echo for while case",
    "echo a &",
];

fn read(text: &str) -> Result<Vec<String>, String> {
    let lines = Lines::new(Cursor::new(text.to_owned()), "l".into(), Content::Commands);
    let mut commands = Commands::new(lines, None, NeedsRules::default());
    let mut all = Vec::new();
    while let Some(item) = commands.read().map_err(Failure::into_message)? {
        if let Item::Task(values) = item {
            all.push(String::from_utf8(values.concat()).unwrap());
        }
    }
    Ok(all)
}

#[test]
fn a_directive_that_is_not_between_commands_is_refused() {
    for (text, line) in [
        ("work #RLAUNCH --cpus-per-task 8", 1),
        ("a &&\n#RLAUNCH barrier\nb", 2),
        ("for x in a b; do\n  work\n  #RLAUNCH barrier\ndone", 3),
    ] {
        let refusal = read(text).unwrap_err();
        assert!(refusal.starts_with(&format!("l:{line}: #RLAUNCH has no effect")), "{refusal}");
    }
    assert_eq!(read("cat <<END\n#RLAUNCH barrier\nEND\necho '#RLAUNCH '").unwrap().len(), 2);
}

#[test]
fn bash_finds_nothing_open_or_wrong_in_the_samples() {
    for command in WHOLE {
        let checked = std::process::Command::new("bash").args(["-nc", command]).output().unwrap();
        assert!(checked.status.success() && checked.stderr.is_empty(), "{command}: {checked:?}");
    }
}

#[test]
fn a_command_that_lacks_its_last_lines_is_refused_at_its_first() {
    for command in WHOLE {
        for (end, _) in command.match_indices('\n') {
            let refusal = read(&format!("true\n{}\n", &command[..end])).unwrap_err();
            assert!(refusal.starts_with("l:2: this command "), "{command}: {refusal}");
        }
    }
}

#[test]
fn a_line_that_only_prepares_for_those_below_is_refused() {
    for line in [
        "cd d",
        "cd d || exit 1",
        "mkdir -p d && cd d || exit",
        "export X=1 # for all",
        "X=1 Y=$(date)",
        "PATH+=:/opt",
        "source env",
        ". ./env && export X",
        "set -euo pipefail",
        "module load gcc 2>/dev/null",
        "conda activate e",
        "ulimit -s unlimited",
        "exec >log 2>&1",
        "f() {\n  work\n}",
        "function f() ( work )",
        "wait",
    ] {
        assert!(read(&format!("a\n{line}\n\nb\n")).unwrap_err().starts_with("l:2: `"), "{line}");
        assert_eq!(read(&format!("a\n{line}\n{line}\n")).unwrap().len(), 3, "{line}");
    }
}

#[test]
fn a_line_that_uses_what_it_prepares_is_a_task() {
    for line in [
        "cd d; work; cd ..",
        "X=1 work",
        "source env; work",
        "cd d && . ./job",
        "(source job)",
        "source job &",
        "work; code=$?; exit $code",
        "trap work EXIT; exit 3",
        "a & b & wait",
        "ulimit -n",
        "umask",
        "declare -p X",
        "module list",
        "exec work",
        "PARALLEL_SEQ=1; echo $PARALLEL_SEQ",
    ] {
        assert_eq!(read(&format!("{line}\nb\n")).unwrap(), [line, "b"]);
    }
}

#[test]
fn what_would_cut_a_command_apart_unseen_is_refused() {
    assert!(read("a\nrm -r d \\  \n  --one-file-system").unwrap_err().starts_with("l:2: a space"));
    assert!(
        read("for\u{a0}f in a; do\nb\ndone").unwrap_err().starts_with("l:1: it has a no-break")
    );
    assert_eq!(read("cut -d\\ \ntr \\  _\nls a\u{a0}b\nX='\u{a0}' work").unwrap().len(), 4);
}

#[test]
fn deep_nesting_is_refused() {
    assert!(read(&"$(".repeat(50_000)).unwrap_err().contains("levels deep"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    #[test]
    fn commands_are_cut_apart_where_they_were_joined(
        commands in prop::collection::vec(prop::sample::select(WHOLE), 0..6),
        between in "\n(\n|# it's \\\\\n| \t\n)?",
        ending in "\r?\n",
    ) {
        let text = commands.join(&between).replace('\n', &ending);
        prop_assert_eq!(read(&text).unwrap(), commands);
    }

    #[test]
    fn any_text_is_read_or_refused_with_its_line(
        text in r#"([ \n;&|()<>'"`$\\{}\[\]#=2a]|if |fi|case |in |esac|do |done|\[\[ | \]\]|function ){0,30}"#,
    ) {
        match read(&text) {
            Ok(commands) => prop_assert!(commands.iter().all(|command| text.contains(command))),
            Err(refusal) => prop_assert!(refusal.starts_with("l:")),
        }
    }
}
