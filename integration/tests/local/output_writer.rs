//! A detached job's writer. Hosts keep output until it answers, so it must never wait while it owes an answer.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rlaunch_integration::{Dvm, Launch, PATIENCE, Sandbox};
use rlaunch_wire::client::{Bookmark, Greeting, JobControl, Opening, Reply, Request};
use rlaunch_wire::output::{Chunk, OutputItem, Stream};
use rlaunch_wire::transcript::Transcript;
use rlaunch_wire::{AttemptId, JobId, PartId, Position, frame};

/// The test plays the head, since a real one sends both in one write only now and then.
#[test]
fn output_is_saved_though_a_pulse_comes_right_behind_it() {
    let sandbox = Sandbox::default();
    let (mut head, line) = UnixStream::pair().unwrap();
    let attempt = AttemptId { serial: 1, job: JobId(1) };
    let part = PartId { attempt, position: Position(1) };
    let transcript = Transcript { output_dir: Some(sandbox.home().into()), ..Default::default() };
    let bookmark = Some(Bookmark::default());
    let chunk = Chunk { rank: 0, stream: Stream::Stdout, bytes: "last\n".into() };
    let frames = [
        Opening::Greeting(Greeting::default()).encode(),
        frame::encode(&Reply::Transcript { transcript, umask: 0, ends_dvm: false, bookmark }),
        frame::encode(&Reply::Output { part, number: 0, item: OutputItem::Printed(chunk) }),
        frame::encode(&Reply::Pulse(PATIENCE * 2)),
    ];
    head.write_all(&frames.concat()).unwrap();
    head.set_read_timeout(Some(PATIENCE)).unwrap();
    let writer = sandbox.rlaunch("--output-writer default 1").stdin(OwnedFd::from(line)).start();
    let requests = [(); 2].map(|()| frame::read(&mut head).unwrap());
    let [Request::Record(_), Request::Job(JobControl::OutputSaved(saved))] = requests else {
        panic!("it said {requests:?}");
    };
    assert_eq!((saved.chunks, sandbox.read("0.out")), ([(part, 1)].into(), "last\n".into()));
    drop(head);
    writer.finish().succeeds();
}

#[test]
fn a_job_fails_if_its_last_output_cannot_be_synced() {
    let sandbox = Sandbox::default();
    sandbox.compile("cc -shared -fPIC", "over_quota");
    let mut start = sandbox.rlaunch("dvm start -H a,b --heads 3");
    start.env("LD_PRELOAD", sandbox.path("bin/over_quota")).run().succeeds();
    let dvm = Dvm::of(&sandbox);
    dvm.job("--detach --output-dir full -n 1 echo last").run().succeeds();
    dvm.ctl("wait 1").ends(125, &["full/0.out", "Quota exceeded"]);
}

#[test]
fn output_may_go_to_a_device_that_cannot_be_synced() {
    let sandbox = Sandbox::default();
    let dvm = Dvm::start(&sandbox, "-H a,b --heads 3");
    dvm.job("--detach -n 1 -outfile-pattern /dev/null echo last").run().succeeds();
    dvm.ctl("wait 1").succeeds();
}
