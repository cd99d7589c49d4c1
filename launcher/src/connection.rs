//! A front end's line to a head.

use std::io::{self, BufReader};
use std::os::unix::net::UnixStream;

use rlaunch_actors::state_dir::StateDir;
use rlaunch_core::text::nearest;
use rlaunch_wire::client::{Reply, Request, Status};
use rlaunch_wire::{PROTOCOL, frame};

use crate::failure::{Failure, say};

pub struct Connection {
    dvm: String,
    replies: BufReader<UnixStream>,
    greeted: bool,
}

impl Connection {
    pub fn new(dvm: &str, stream: UnixStream) -> Self {
        Self { dvm: dvm.to_owned(), replies: BufReader::new(stream), greeted: false }
    }

    /// Sends the request to the DVM with this name, or else to the user's only one.
    pub fn open(dvm: Option<&str>, request: &Request) -> Result<Self, Failure> {
        let state_dir = StateDir::open()?;
        let dvm = match dvm {
            Some(dvm) => dvm.to_owned(),
            None => only_dvm(&state_dir)?,
        };
        let Ok(stream) = state_dir.connect(&dvm) else {
            let live = state_dir.live_dvms()?;
            let advice = match nearest(&dvm, live.iter().map(String::as_str)) {
                Some(nearest) => format!("the nearest name is {nearest}"),
                None => format!("`rlaunch dvm start --name {dvm}` starts one"),
            };
            return Err(Failure::usage(format!("no DVM named {dvm} is running here; {advice}")));
        };
        let mut connection = Self::new(&dvm, stream);
        connection.await_greeting()?;
        frame::write(connection.replies.get_mut(), request).map_err(|_| connection.head_gone())?;
        Ok(connection)
    }

    /// For sending while another thread receives.
    pub fn sender(&self) -> io::Result<UnixStream> {
        self.replies.get_ref().try_clone()
    }

    pub fn receive(&mut self) -> Result<Reply, Failure> {
        self.await_greeting()?;
        frame::read(&mut self.replies).map_err(|_| self.head_gone())
    }

    /// Shows the head's notes and hands over its other replies, until it is done.
    pub fn finish(
        &mut self,
        mut handle: impl FnMut(Reply) -> io::Result<()>,
    ) -> Result<(), Failure> {
        loop {
            match self.receive()? {
                Reply::Done(outcome) => return Failure::check(outcome),
                Reply::Note(note) => say(&note),
                reply => handle(reply)?,
            }
        }
    }

    /// The head's end closes only with its process.
    pub fn await_exit_of_head(mut self) {
        let _ = io::copy(&mut self.replies, &mut io::sink());
    }

    fn await_greeting(&mut self) -> Result<(), Failure> {
        if std::mem::replace(&mut self.greeted, true) {
            return Ok(());
        }
        match frame::read(&mut self.replies).map_err(|_| self.head_gone())? {
            PROTOCOL => Ok(()),
            other => Err(Failure::internal(format!(
                "DVM {} speaks protocol {other}, and this rlaunch speaks protocol {PROTOCOL}\n\
                 use the rlaunch that started it",
                self.dvm
            ))),
        }
    }

    fn head_gone(&self) -> Failure {
        Failure::internal(format!("the head of DVM {} is gone; each host ends its ranks", self.dvm))
    }
}

pub fn status_of(dvm: Option<&str>) -> Result<Status, Failure> {
    let mut connection = Connection::open(dvm, &Request::Status)?;
    match connection.receive()? {
        Reply::Status(status) => Ok(status),
        _ => Err(connection.head_gone()),
    }
}

fn only_dvm(state_dir: &StateDir) -> Result<String, Failure> {
    match &state_dir.live_dvms()?[..] {
        [only] => Ok(only.clone()),
        [] => Err(Failure::usage("no DVM is running here; `rlaunch dvm start` starts one")),
        several => Err(Failure::usage(format!(
            "several DVMs are running here: {}\nname one, or set RLAUNCH_DVM",
            several.join(", ")
        ))),
    }
}
