//! PMI-2, which follows a PMI-1 `init` that asks for it. A message is its length in six
//! characters, then `key=value;` fields in which a semicolon is doubled.

use bytes::Bytes;

use crate::pmi::{MAX_LINE_BYTES, PmiReply, PmiRequest};

pub const HEADER_BYTES: usize = 6;

/// `None` if the header is not a number.
pub fn body_length(header: &[u8]) -> Option<usize> {
    str::from_utf8(header).ok()?.trim().parse().ok()
}

/// A rank's request. It is kept until it is answered, since the answer repeats some of its fields.
#[derive(Debug)]
pub struct Message {
    fields: Vec<(Bytes, Bytes)>,
    is_too_long: bool,
}

impl Message {
    pub fn parse(body: &[u8]) -> Self {
        let mut fields = Vec::new();
        let mut field = Vec::new();
        let mut bytes = body.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            let ends_field = byte == b';' && bytes.next_if_eq(&b';').is_none();
            if !ends_field {
                field.push(byte);
            } else if let Some(equals) = field.iter().position(|&byte| byte == b'=') {
                let field = Bytes::from(std::mem::take(&mut field));
                fields.push((field.slice(..equals), field.slice(equals + 1..)));
            }
        }
        Self { fields, is_too_long: body.len() > MAX_LINE_BYTES }
    }

    fn field(&self, name: &str) -> Option<Bytes> {
        let (_, value) = self.fields.iter().find(|(key, _)| key == name)?;
        Some(value.clone())
    }

    pub fn request(&self) -> PmiRequest {
        match self.known_request() {
            Some(request) if !self.is_too_long => request,
            _ => PmiRequest::Unsupported("error"),
        }
    }

    fn known_request(&self) -> Option<PmiRequest> {
        let key = self.field("key");
        let value = self.field("value");
        Some(match &self.field("cmd")?[..] {
            b"fullinit" => PmiRequest::GetIdentity,
            b"job-getid" => PmiRequest::GetNamespace,
            b"kvs-put" => PmiRequest::Put { key: key?, value: value? },
            b"kvs-fence" => PmiRequest::Barrier,
            b"info-getjobattr" if key.as_ref()? == "universeSize" => PmiRequest::GetUniverseSize,
            b"kvs-get" | b"info-getjobattr" => PmiRequest::Get { key: key? },
            b"info-putnodeattr" => PmiRequest::PutOnHost { key: key?, value: value? },
            b"info-getnodeattr" => {
                let wait = self.field("wait").unwrap_or_default().eq_ignore_ascii_case(b"true");
                PmiRequest::GetOnHost { key: key?, wait }
            }
            b"finalize" => PmiRequest::Finalize,
            b"abort" => PmiRequest::Abort { code: 1 },
            _ => return None,
        })
    }

    /// The bytes that give this request its reply, with their header.
    pub fn answer(&self, reply: &PmiReply) -> Vec<u8> {
        let refusal = match *reply {
            PmiReply::Unsupported(_) | PmiReply::Put { accepted: false } => {
                Some("not supported by rlaunch")
            }
            PmiReply::Failed { reason, .. } => Some(reason),
            _ => None,
        };
        let mut command = self.field("cmd").unwrap_or_default().to_vec();
        command.extend_from_slice(b"-response");

        let mut body = Body::default();
        body.add("cmd", command);
        body.add("rc", if refusal.is_some() { "-1" } else { "0" });
        if let Some(thread) = self.field("thrid") {
            body.add("thrid", thread);
        }
        if let Some(reason) = refusal {
            body.add("errmsg", reason);
        }
        body.add_results(reply);
        body.with_header()
    }
}

#[derive(Default)]
struct Body {
    bytes: Vec<u8>,
}

impl Body {
    fn add(&mut self, key: &str, value: impl AsRef<[u8]>) {
        self.bytes.extend_from_slice(key.as_bytes());
        self.bytes.push(b'=');
        for &byte in value.as_ref() {
            if byte == b';' {
                self.bytes.push(b';');
            }
            self.bytes.push(byte);
        }
        self.bytes.push(b';');
    }

    fn add_found(&mut self, value: impl AsRef<[u8]>) {
        self.add("found", "TRUE");
        self.add("value", value);
    }

    fn add_results(&mut self, reply: &PmiReply) {
        match reply {
            PmiReply::Identity { rank, size, appnum } => {
                self.add("pmi-version", "2");
                self.add("pmi-subversion", "0");
                self.add("rank", rank.to_string());
                self.add("size", size.to_string());
                self.add("appnum", appnum.to_string());
            }
            PmiReply::Namespace(name) => self.add("jobid", name),
            PmiReply::UniverseSize(0) => self.add_found("-1"),
            PmiReply::UniverseSize(size) => self.add_found(size.to_string()),
            PmiReply::Get(Some(value)) => self.add_found(value),
            PmiReply::Get(None) => self.add("found", "FALSE"),
            _ => {}
        }
    }

    fn with_header(self) -> Vec<u8> {
        let mut message = format!("{:<HEADER_BYTES$}", self.bytes.len()).into_bytes();
        message.extend(self.bytes);
        message
    }
}
