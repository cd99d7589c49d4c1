//! Builds and reads PMIx's keys and values.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_void};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::ptr::{from_ref, null, null_mut};
use std::time::Duration;

use bytes::Bytes;
use rlaunch_wire::pmix::Name;

use super::abi::{
    Array, Buffer, ByteObject, INFO_REQUIRED, Info, Proc, ProcInfo, Value, Variable, kind, status,
};
use super::library::library;

/// # Safety
/// `items` is null, or points to that many which outlive the result.
pub unsafe fn slice<'a, T>(items: *const T, length: usize) -> &'a [T] {
    // SAFETY: as the caller has promised.
    if items.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(items, length) } }
}

/// # Safety
/// `text` is null, or a C string.
pub unsafe fn os_string(text: *const c_char) -> OsString {
    // SAFETY: as the caller has promised.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    OsStr::from_bytes(text.unwrap_or_default().to_bytes()).into()
}

/// # Safety
/// `list` is null, or C strings up to a null.
pub unsafe fn os_strings(list: *const *const c_char) -> Vec<OsString> {
    // SAFETY: as the caller has promised.
    let item =
        |at| (!list.is_null()).then(|| unsafe { *list.add(at) }).filter(|item| !item.is_null());
    // SAFETY: the same.
    (0..).map_while(item).map(|text| unsafe { os_string(text) }).collect()
}

pub fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).unwrap_or_default()
}

fn from_field(field: &[u8]) -> String {
    CStr::from_bytes_until_nul(field).unwrap_or_default().to_string_lossy().into()
}

pub fn to_field<const N: usize>(text: &str) -> [u8; N] {
    let (mut field, length) = ([0; N], text.len().min(N - 1));
    field[..length].copy_from_slice(&text.as_bytes()[..length]);
    field
}

impl Proc {
    pub fn new(namespace: &str, rank: u32) -> Self {
        Self { namespace: to_field(namespace), rank }
    }

    pub fn name(&self) -> Name {
        (from_field(&self.namespace), self.rank)
    }
}

/// An `Info` only ever comes from libpmix, which keeps its value true to its kind.
impl Info {
    pub fn key(&self) -> String {
        from_field(&self.key)
    }

    fn member<T: Copy>(&self, kinds: &[u16]) -> Option<T> {
        // SAFETY: each caller names the kinds whose member is a `T`.
        kinds
            .contains(&self.value.kind)
            .then(|| unsafe { self.value.data.as_ptr().cast::<T>().read() })
    }

    pub fn text(&self) -> Option<OsString> {
        // SAFETY: that member is a C string.
        self.member(&[kind::STRING]).map(|text| unsafe { os_string(text) })
    }

    /// A flag with no value is set.
    pub fn number(&self) -> u64 {
        let small = [kind::BOOL, kind::UINT8, kind::PERSIST, kind::DATA_RANGE];
        (self.member::<u8>(&small).map(u64::from))
            .or(self.member::<i32>(&[kind::INT, kind::INT32]).map(|n| n.max(0) as u64))
            .or(self.member::<u32>(&[kind::UINT, kind::UINT32]).map(u64::from))
            .or(self.member::<usize>(&[kind::SIZE]).map(|n| n as u64))
            .unwrap_or(1)
    }

    /// `None` for 0, which means no limit.
    pub fn seconds(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.number())).filter(|time| !time.is_zero())
    }

    pub fn is_false(&self) -> bool {
        self.member::<u8>(&[kind::BOOL]) == Some(0)
    }

    pub fn is_required(&self) -> bool {
        self.flags & INFO_REQUIRED != 0
    }

    pub fn bytes(&self) -> &[u8] {
        let object = self.member::<ByteObject>(&[kind::BYTE_OBJECT]);
        // SAFETY: the value owns them.
        object.map_or(&[], |object| unsafe { slice(object.bytes, object.length) })
    }

    pub fn variable(&self) -> Option<(OsString, OsString)> {
        let Variable { name, value, .. } = self.member(&[kind::ENVAR])?;
        // SAFETY: both are C strings.
        Some(unsafe { (os_string(name), os_string(value)) })
    }

    /// Of a variable that holds a list.
    pub fn separator(&self) -> Option<u8> {
        let variable: Variable = self.member(&[kind::ENVAR])?;
        Some(variable.separator).filter(|&separator| separator != 0)
    }

    /// One, or an array of them.
    pub fn procs(&self) -> &[Proc] {
        // SAFETY: the value owns what it points to, and an array says what it holds.
        unsafe {
            let array =
                self.member::<*const Array>(&[kind::DATA_ARRAY]).and_then(|array| array.as_ref());
            match array.filter(|array| array.kind == kind::PROC) {
                Some(array) => slice(array.items.cast(), array.length),
                None => slice(self.member(&[kind::PROC]).unwrap_or(null()), 1),
            }
        }
    }
}

pub fn find<'a>(infos: &'a [Info], key: &str) -> Option<&'a Info> {
    infos.iter().find(|info| info.key() == key)
}

pub fn find_text(infos: &[Info], key: &str) -> Option<String> {
    Some(find(infos, key)?.text()?.to_string_lossy().into())
}

/// As bytes that [`Infos::unpack`] reads on any host.
pub fn pack<'a>(infos: impl IntoIterator<Item = &'a Info>) -> Bytes {
    let (base, pack_at, unpack_at) = (null_mut(), null_mut(), null_mut());
    let mut buffer = Buffer { base, pack_at, unpack_at, allocated: 0, used: 0 };
    // SAFETY: libpmix grows the buffer with `realloc`.
    unsafe {
        for info in infos {
            (library().pack)(null(), &mut buffer, from_ref(info).cast(), 1, kind::INFO);
        }
        let bytes = Bytes::copy_from_slice(slice(buffer.base, buffer.used));
        libc::free(buffer.base.cast());
        bytes
    }
}

/// Keys with values that libpmix has copied, and that are freed with this.
#[derive(Default)]
pub struct Infos(Vec<Info>);

const EMPTY: Info = Info { key: [0; 512], flags: 0, value: Value { kind: 0, data: [0; 3] } };

impl Infos {
    pub fn unpack(bytes: &[u8]) -> Self {
        let (mut bytes, mut infos) = (bytes.to_vec(), Self::default());
        let (used, range) = (bytes.len(), bytes.as_mut_ptr_range());
        let mut buffer = Buffer {
            base: range.start,
            pack_at: range.end,
            unpack_at: range.start,
            allocated: used,
            used,
        };
        while buffer.unpack_at < range.end {
            let mut info = EMPTY;
            // SAFETY: there is room for the one that is asked for, and the buffer is only read.
            match unsafe {
                (library().unpack)(null(), &mut buffer, (&raw mut info).cast(), &mut 1, kind::INFO)
            } {
                status::SUCCESS => infos.0.push(info),
                _ => break,
            }
        }
        infos
    }

    fn add<T>(&mut self, key: &str, value: *const T, kind: u16) -> &mut Self {
        let mut info = EMPTY;
        // SAFETY: each caller below pairs a kind with its type.
        unsafe { (library().load_info)(&mut info, c_string(key).as_ptr(), value.cast(), kind) };
        self.0.push(info);
        self
    }

    fn array<T>(&mut self, key: &str, items: &[T], kind: u16) -> &mut Self {
        let array = Array { kind, length: items.len(), items: items.as_ptr().cast::<c_void>() };
        self.add(key, &array, kind::DATA_ARRAY)
    }

    pub fn flag(&mut self, key: &str) -> &mut Self {
        self.add(key, &true, kind::BOOL)
    }

    pub fn text(&mut self, key: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.add(key, c_string(value).as_ptr(), kind::STRING)
    }

    pub fn short(&mut self, key: &str, value: u16) -> &mut Self {
        self.add(key, &value, kind::UINT16)
    }

    pub fn number(&mut self, key: &str, value: u32) -> &mut Self {
        self.add(key, &value, kind::UINT32)
    }

    pub fn size(&mut self, key: &str, value: usize) -> &mut Self {
        self.add(key, &value, kind::SIZE)
    }

    pub fn rank(&mut self, key: &str, value: u32) -> &mut Self {
        self.add(key, &value, kind::PROC_RANK)
    }

    pub fn bytes(&mut self, key: &str, value: &[u8]) -> &mut Self {
        self.add(key, &ByteObject { bytes: value.as_ptr(), length: value.len() }, kind::BYTE_OBJECT)
    }

    pub fn proc(&mut self, key: &str, value: &Proc) -> &mut Self {
        self.add(key, value, kind::PROC)
    }

    pub fn procs(&mut self, key: &str, values: &[Proc]) -> &mut Self {
        self.array(key, values, kind::PROC)
    }

    pub fn table(&mut self, key: &str, values: &[ProcInfo]) -> &mut Self {
        self.array(key, values, kind::PROC_INFO)
    }

    pub fn nested(&mut self, key: &str, values: &Self) -> &mut Self {
        self.array(key, values, kind::INFO)
    }
}

impl Deref for Infos {
    type Target = [Info];

    fn deref(&self) -> &[Info] {
        &self.0
    }
}

impl Drop for Infos {
    fn drop(&mut self) {
        // SAFETY: libpmix made each value, and nothing else owns it.
        self.0.iter_mut().for_each(|info| unsafe { (library().destroy_value)(&mut info.value) });
    }
}
