//! A spreadsheet's export gives the clean file's tasks, or a message that names the cause.

use rlaunch_integration::{Launch, Sandbox};

const CLEAN: &str = "sample,size\ns1.fq,10\n\"a, \"\"b\"\"\nc\",20\n";
const LINE: &str = "--dry-run --each t --colsep , --header work {sample.} {size} {}";

#[test]
fn each_task_gets_its_rows_values() {
    let sandbox = Sandbox::default();
    sandbox.write("t", CLEAN);
    sandbox.write("tabs", "x\t y \t\t\" z \"\n");
    for (line, expected) in [
        (
            "--each t --colsep , --header printf '<%s>' {size} {sample.}",
            "<10><s1><20><a, \"b\"\nc>",
        ),
        (r"--each tabs --colsep '\t' printf '<%s>'", "<x><y><>< z >"),
        (r"--array 7 --each tabs --colsep '\t' printf '<%s>' {2} {1} {-1}", "<x><7>< z >"),
    ] {
        let run = sandbox.rlaunch(&format!("--keep-order {line}")).run();
        assert_eq!(run.ends(0, &[]).stdout, expected, "{line}");
    }
}

#[test]
fn a_table_gives_the_same_tasks_however_it_was_saved() {
    let sandbox = Sandbox::default();
    sandbox.write("t", CLEAN);
    let expected = sandbox.rlaunch(LINE).run().succeeds().stdout;
    assert!(expected.starts_with("work s1 10 s1.fq 10\nwork "), "{expected}");

    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    for saved in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        CLEAN.trim_end().into(),
        format!(",\n\n{CLEAN},,\n\"\",\"\"\n \n").into(),
        format!("sep=,\n{CLEAN}").into(),
        "sep=;\nsample;size\ns1.fq;10\n\"a, \"\"b\"\"\nc\";20\n".into(),
        "\"sample\",\"size\"\n\"s1.fq\",\"10\"\n\"a, \"\"b\"\"\nc\",\"20\"\n".into(),
        "sample, size,,\ns1.fq , 10,,\n\"a, \"\"b\"\"\nc\",20,\n".into(),
    ] {
        sandbox.write("t", &saved);
        let run = sandbox.rlaunch(LINE).run().succeeds();
        assert_eq!(run.stdout, expected, "{}", saved.escape_ascii());
    }
}

#[test]
fn a_table_that_could_be_misread_is_refused_with_its_line() {
    let sandbox = Sandbox::default();
    for (text, words) in [
        ("sample;size\na;1\n", &["t:1: ", "give --colsep ';'"][..]),
        ("sample\tsize\na\t1\n", &["t:1: ", r"give --colsep '\t'"]),
        ("\"sample\";\"size\"\n", &["t:1: ", "give --colsep ';'"]),
        ("a;1,5\n", &["t:1: ", "give --colsep ';'"]),
        ("sample,size\n\"a\nb\",1\n\nc\n", &["t:5: it has 1 column, and line 1 has 2"]),
        ("sample,size\na,1,5\n", &["t:2: it has 3 columns"]),
        ("sample,size\n\"a,1\nb,2\n", &["t:2: this row has a quote that is not closed"]),
        ("sample,size\n\"a,1\n\"b\",2\n", &["t:2: column 1 goes on after its closing quote"]),
        ("sample,size\na, \"1\"\n", &["t:2: column 2 has a space before its quote"]),
        ("sample,size\na,1\nsample,size\n", &["t:3: it repeats the header"]),
        ("sample,size\ra,1\r", &["t:1: it has a carriage return"]),
        ("sample,size,size\na,1,2\n", &["`{size}` could be column 2 or column 3", "t:1 has"]),
        ("SAMPLE,size\na,1\n", &["`{sample.}` names no column; did you mean `{SAMPLE}`?"]),
        ("sampel,size\na,1\n", &["did you mean `{sampel}`?", "t:1 has `sampel`, `size`"]),
        ("Results,\nsample,size\n", &["`{sample.}` names no column", "t:1 has `Results`"]),
    ] {
        sandbox.write("t", text);
        assert_eq!(sandbox.rlaunch(LINE).run().ends(2, words).stdout, "", "{text}");
    }
}

#[test]
fn an_option_that_a_table_lacks_is_named() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "sample,size\na,1\n");
    for (line, words) in [
        ("touch ran {2}", &["`{2}` names no source", "t:1 has", "give --colsep ','", "-I"][..]),
        ("--header touch ran {size}", &["`{size}` names no column", "give --colsep ','"]),
        ("--colsep , touch ran {size}", &["give --header"]),
        ("touch ran {size}", &["give --header", "give --colsep ','"]),
    ] {
        sandbox.rlaunch(&format!("--each t {line}")).run().ends(2, words);
    }
    assert!(!sandbox.path("ran").exists());

    let line = "--each t --colsep , --header echo '{print $1}' '{ print }' '${size}' {size}";
    let run = sandbox.rlaunch(line).run();
    assert_eq!(run.ends(0, &[]).stdout, "{print $1} { print } ${size} 1\n");
}

#[test]
fn the_first_row_that_lacks_a_value_of_its_task_is_named() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "a,b,c\n1,2,\nTotal,,3\n,,4\n");
    let run = sandbox.rlaunch("--dry-run --each t --colsep , --header work {a} {b}").run();
    let run = run.ends(0, &["t:3: column 2 is empty"]);
    assert_eq!(run.stdout, "work 1 2\nwork Total ''\nwork '' ''\n");
    assert_eq!(run.stderr.lines().count(), 1);
}
