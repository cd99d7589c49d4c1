//! rlaunch at an interactive shell.

use rlaunch_integration::{Sandbox, Terminal, wait_until};

#[test]
fn printf_shows_line_by_line() {
    let sandbox = Sandbox::default();
    sandbox.compile("cc", "buffered");
    let mut terminal = Terminal::open(&sandbox);
    terminal.press("rlaunch -H a buffered; echo code $?\n");
    terminal.await_text("an unflushed line\r\n");
    terminal.press("\x04");
    terminal.await_text("code 0");
}

#[test]
fn a_prompt_is_answered_and_ctrl_c_ends_the_job() {
    let sandbox = Sandbox::default();
    sandbox.script("greet", "printf 'name? '; read name; echo hello $name; exec sleep 600");
    let mut terminal = Terminal::open(&sandbox);
    terminal.press("rlaunch -H a greet; echo code $?\n");
    terminal.await_text("name? ");
    terminal.press("world\n");
    terminal.await_text("hello world");
    terminal.press("\x03");
    terminal.await_text("code 130");
    assert_eq!(sandbox.processes().len(), 1, "only the shell is left");
}

#[test]
fn ctrl_z_stops_the_ranks_and_fg_resumes_them_with_their_input() {
    let sandbox = Sandbox::default();
    sandbox.script("reader", "echo waiting; read line; echo got $line");
    let mut terminal = Terminal::open(&sandbox);
    terminal.press("rlaunch -H a,b --stdin all reader\n");
    terminal.await_text("waiting\r\nwaiting");
    let ranks = sandbox.processes_named("reader");
    terminal.press("\x1a");
    terminal.await_text("Stopped");
    wait_until("the ranks stop", || ranks.iter().all(|rank| rank.is_stopped()));
    terminal.press("fg; echo code $?\n");
    wait_until("the ranks resume", || ranks.iter().all(|rank| !rank.is_stopped()));
    terminal.press("more\n");
    terminal.await_text("got more\r\ngot more\r\ncode 0");
}

#[test]
fn a_job_in_the_background_leaves_the_keyboard_to_the_shell() {
    let sandbox = Sandbox::default();
    sandbox.script("worker", "echo working; await go");
    let mut terminal = Terminal::open(&sandbox);
    terminal.press("rlaunch worker &\n");
    terminal.await_text("working");
    terminal.press("touch go; wait $!; echo code $?\n");
    terminal.await_text("code 0");
}

#[test]
fn a_slow_start_shows_a_progress_line_and_takes_it_away() {
    let mut sandbox = Sandbox::default();
    sandbox.fake_ssh("[ $host = n1 ] || await go");
    let mut terminal = Terminal::open(&sandbox);
    terminal.press("rlaunch -H 'n[1-3]' printenv RLAUNCH_SIZE\n");
    terminal.await_text("rlaunch: 1 of 3 hosts are up; waiting for n[2-3]");
    sandbox.write("go", "");
    terminal.await_text("\r\x1b[K3\r\n");
}
