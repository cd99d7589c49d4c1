//! PMI-2, which follows a PMI-1 `init` that asks for it. A message is its length in six
//! characters, then `key=value;` fields in which a semicolon is doubled.

use bytes::Bytes;

use crate::pmi::{MAX_LINE_BYTES, PmiReply, PmiRequest};

pub const HEADER_BYTES: usize = 6;

pub fn body_length(header: &[u8]) -> Option<usize> {
    str::from_utf8(header).ok()?.trim().parse().ok()
}

#[derive(Debug)]
pub struct Message {
    fields: Vec<(Bytes, Bytes)>,
    is_too_long: bool,
}

impl Message {
    pub fn parse(body: &[u8]) -> Self {
        let (mut fields, mut field, mut bytes) = (Vec::new(), Vec::new(), body.iter().peekable());
        while let Some(&byte) = bytes.next() {
            if byte != b';' || bytes.next_if_eq(&&b';').is_some() {
                field.push(byte);
            } else if let Some(equals) = field.iter().position(|&byte| byte == b'=') {
                let field = Bytes::from(std::mem::take(&mut field));
                fields.push((field.slice(..equals), field.slice(equals + 1..)));
            }
        }
        Self { fields, is_too_long: body.len() > MAX_LINE_BYTES }
    }

    fn field(&self, name: &str) -> Option<Bytes> {
        self.fields.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone())
    }

    pub fn request(&self) -> PmiRequest {
        self.known_request()
            .filter(|_| !self.is_too_long)
            .unwrap_or(PmiRequest::Unsupported("error"))
    }

    fn known_request(&self) -> Option<PmiRequest> {
        let (key, value) = (self.field("key"), self.field("value"));
        Some(match &self.field("cmd")?[..] {
            b"fullinit" => PmiRequest::GetIdentity,
            b"job-getid" => PmiRequest::GetNamespace,
            b"kvs-put" => PmiRequest::Put { key: key?, value: value? },
            b"kvs-fence" => PmiRequest::Barrier,
            b"info-getjobattr" if key.as_ref()? == "universeSize" => PmiRequest::GetUniverseSize,
            b"kvs-get" | b"info-getjobattr" => PmiRequest::Get { key: key? },
            b"info-putnodeattr" => PmiRequest::PutOnHost { key: key?, value: value? },
            b"info-getnodeattr" => {
                let wait =
                    self.field("wait").is_some_and(|wait| wait.eq_ignore_ascii_case(b"true"));
                PmiRequest::GetOnHost { key: key?, wait }
            }
            b"finalize" => PmiRequest::Finalize,
            b"abort" => PmiRequest::Abort { code: 1 },
            _ => return None,
        })
    }

    pub fn answer(&self, reply: &PmiReply) -> Vec<u8> {
        let text = |value: &dyn ToString| Bytes::from(value.to_string());
        let found = |value| vec![("found", "TRUE".into()), ("value", value)];
        let name = [&self.field("cmd").unwrap_or_default()[..], b"-response"].concat();
        let refusal = match *reply {
            PmiReply::Unsupported(_) | PmiReply::Put { accepted: false } => {
                Some("not supported by rlaunch")
            }
            PmiReply::Failed(_, why) => Some(why),
            _ => None,
        };

        let mut fields = vec![("cmd", name.into()), ("rc", text(&-i32::from(refusal.is_some())))];
        fields.extend(self.field("thrid").map(|thread| ("thrid", thread)));
        fields.extend(match reply {
            PmiReply::Identity { rank, size, appnum } => vec![
                ("pmi-version", "2".into()),
                ("pmi-subversion", "0".into()),
                ("rank", text(rank)),
                ("size", text(size)),
                ("appnum", text(appnum)),
            ],
            PmiReply::Namespace(name) => vec![("jobid", text(name))],
            PmiReply::UniverseSize(0) => found("-1".into()),
            PmiReply::UniverseSize(size) => found(text(size)),
            PmiReply::Get(Some(value)) => found(value.clone()),
            PmiReply::Get(None) => vec![("found", "FALSE".into())],
            _ => Vec::from_iter(refusal.map(|why| ("errmsg", why.into()))),
        });
        let body = fields.iter().map(|(key, value)| {
            let value = Vec::from_iter(value.split(|&byte| byte == b';')).join(&b";;"[..]);
            [key.as_bytes(), b"=", &value, b";"].concat()
        });
        let body = Vec::from_iter(body).concat();
        [format!("{:<HEADER_BYTES$}", body.len()).as_bytes(), &body].concat()
    }
}
