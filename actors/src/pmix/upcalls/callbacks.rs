//! Turns each kind of libpmix's callbacks into a closure that takes the head's answer.

use std::ptr::null;

use bytes::Bytes;
use rlaunch_wire::pmix::{Answer, Refusal};

use crate::pmix::abi::{OnData, OnDone, OnInfos, Status, Token, status};
use crate::pmix::values::Infos;

/// A token that may pass through other threads, since only libpmix's own will use it.
pub struct SendToken(pub Token);

unsafe impl Send for SendToken {}

impl SendToken {
    /// A method, so that a closure captures the wrapper and not just its field.
    pub fn get(self) -> Token {
        self.0
    }
}

pub fn status_of(answer: &Answer) -> Status {
    let Answer::Refused(refusal) = answer else { return status::SUCCESS };
    match refusal {
        Refusal::NotFound => status::NOT_FOUND,
        Refusal::Duplicate => status::DUPLICATE_KEY,
        Refusal::TimedOut => status::TIMEOUT,
        Refusal::NoRoom => status::OUT_OF_RESOURCE,
        Refusal::MemberMissing => status::UNREACHABLE,
        Refusal::UnknownHost => status::FAILED_TO_MAP,
        Refusal::NoProgram => status::EXE_NOT_FOUND,
        Refusal::NotExecutable => status::APP_NOT_EXECUTABLE,
        Refusal::NotStarted => status::FAILED_TO_LAUNCH,
    }
}

/// For a callback that takes only a status.
pub fn then_done(done: Option<OnDone>, token: Token) -> impl FnOnce(Answer) + Send {
    let token = SendToken(token);
    move |answer| {
        if let Some(done) = done {
            unsafe { done(status_of(&answer), token.get()) }
        }
    }
}

/// For a callback that takes what was gathered or fetched.
pub fn then_data(done: OnData, token: Token) -> impl FnOnce(Answer) + Send {
    let token = SendToken(token);
    move |answer| {
        let status = status_of(&answer);
        let data = match answer {
            Answer::Gathered { data, .. } | Answer::Fetched(data) => data,
            _ => Bytes::new(),
        };

        let start = start_of(&data);
        let length = data.len();
        let owner = Box::into_raw(Box::new(data)).cast();
        unsafe { done(status, start, length, token.get(), Some(free::<Bytes>), owner) }
    }
}

/// For a callback that takes keys and values, which `fill` makes from the answer.
pub fn then_infos(
    done: OnInfos,
    token: Token,
    fill: impl FnOnce(&mut Infos, Answer) + Send,
) -> impl FnOnce(Answer) + Send {
    let token = SendToken(token);
    move |answer| {
        let status = status_of(&answer);
        let mut infos = Infos::default();
        fill(&mut infos, answer);

        let start = start_of(&infos);
        let count = infos.len();
        let owner = Box::into_raw(Box::new(infos)).cast();
        unsafe { done(status, start, count, token.get(), Some(free::<Infos>), owner) }
    }
}

/// Null if there are none, as libpmix expects.
fn start_of<T>(items: &[T]) -> *const T {
    if items.is_empty() { null() } else { items.as_ptr() }
}

unsafe extern "C" fn free<T>(boxed: Token) {
    drop(unsafe { Box::from_raw(boxed.cast::<T>()) });
}
