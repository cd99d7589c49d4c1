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
    if items.is_null() {
        return &[];
    }
    // SAFETY: as the caller has promised.
    unsafe { std::slice::from_raw_parts(items, length) }
}

/// # Safety
/// `text` is null, or a C string.
pub unsafe fn os_string(text: *const c_char) -> OsString {
    if text.is_null() {
        return OsString::new();
    }
    // SAFETY: as the caller has promised.
    let text = unsafe { CStr::from_ptr(text) };
    OsStr::from_bytes(text.to_bytes()).into()
}

/// # Safety
/// `list` is null, or C strings up to a null.
pub unsafe fn os_strings(mut list: *const *const c_char) -> Vec<OsString> {
    let mut strings = Vec::new();
    // SAFETY: as the caller has promised.
    unsafe {
        while !list.is_null() && !(*list).is_null() {
            strings.push(os_string(*list));
            list = list.add(1);
        }
    }
    strings
}

/// # Safety
/// As for [`os_strings`].
pub unsafe fn keys_from(list: *const *const c_char) -> Vec<String> {
    // SAFETY: as the caller has promised.
    let keys = unsafe { os_strings(list) };
    keys.iter().map(|key| key.to_string_lossy().into()).collect()
}

/// Empty if the text holds a NUL.
pub fn c_string(text: impl AsRef<OsStr>) -> CString {
    CString::new(text.as_ref().as_bytes()).unwrap_or_default()
}

fn from_field(field: &[u8]) -> String {
    CStr::from_bytes_until_nul(field).unwrap_or_default().to_string_lossy().into()
}

/// The text as a C array of characters, cut off if it is too long.
pub fn to_field<const N: usize>(text: &str) -> [u8; N] {
    let mut field = [0; N];
    let length = text.len().min(N - 1);
    field[..length].copy_from_slice(&text.as_bytes()[..length]);
    field
}

impl Proc {
    pub fn new(namespace: &str, rank: u32) -> Self {
        Self { namespace: to_field(namespace), rank }
    }

    pub fn named((namespace, rank): &Name) -> Self {
        Self::new(namespace, *rank)
    }

    pub fn namespace(&self) -> String {
        from_field(&self.namespace)
    }

    pub fn name(&self) -> Name {
        (self.namespace(), self.rank)
    }
}

/// An `Info` only ever comes from libpmix, which keeps its value true to its kind.
impl Info {
    pub fn key(&self) -> String {
        from_field(&self.key)
    }

    /// The value, if it is of one of these kinds.
    fn member<T: Copy>(&self, kinds: &[u16]) -> Option<T> {
        if !kinds.contains(&self.value.kind) {
            return None;
        }
        // SAFETY: each caller names the kinds whose member is a `T`.
        Some(unsafe { self.value.data.as_ptr().cast::<T>().read() })
    }

    pub fn text(&self) -> Option<OsString> {
        // SAFETY: that member is a C string.
        self.member(&[kind::STRING]).map(|text| unsafe { os_string(text) })
    }

    /// 1 if the value is no number, since a flag with no value is set.
    pub fn number(&self) -> u64 {
        let byte_kinds = [kind::BOOL, kind::UINT8, kind::PERSIST, kind::DATA_RANGE];
        if let Some(number) = self.member::<u8>(&byte_kinds) {
            number.into()
        } else if let Some(number) = self.member::<i32>(&[kind::INT, kind::INT32]) {
            number.max(0) as u64
        } else if let Some(number) = self.member::<u32>(&[kind::UINT, kind::UINT32]) {
            number.into()
        } else if let Some(number) = self.member::<usize>(&[kind::SIZE]) {
            number as u64
        } else {
            1
        }
    }

    /// `None` for 0, which means no limit.
    pub fn seconds(&self) -> Option<Duration> {
        let seconds = self.number();
        (seconds > 0).then(|| Duration::from_secs(seconds))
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

    /// What separates the items of a variable that holds a list.
    pub fn separator(&self) -> Option<u8> {
        let variable: Variable = self.member(&[kind::ENVAR])?;
        (variable.separator != 0).then_some(variable.separator)
    }

    /// The processes that the value names, whether it is one or an array.
    pub fn procs(&self) -> &[Proc] {
        if let Some(proc) = self.member::<*const Proc>(&[kind::PROC]) {
            // SAFETY: the value owns what it points to.
            return unsafe { slice(proc, 1) };
        }
        let Some(array) = self.member::<*const Array>(&[kind::DATA_ARRAY]) else { return &[] };
        // SAFETY: the value owns what it points to, and an array says what it holds.
        unsafe {
            match array.as_ref() {
                Some(array) if array.kind == kind::PROC => slice(array.items.cast(), array.length),
                _ => &[],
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

pub fn find_timeout(infos: &[Info]) -> Option<Duration> {
    find(infos, "pmix.timeout")?.seconds()
}

/// As bytes that [`Infos::unpack`] reads on any host.
pub fn pack<'a>(infos: impl IntoIterator<Item = &'a Info>) -> Bytes {
    let nowhere = null_mut();
    let mut buffer =
        Buffer { base: nowhere, pack_at: nowhere, unpack_at: nowhere, allocated: 0, used: 0 };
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
pub struct Infos {
    items: Vec<Info>,
}

const EMPTY: Info = Info { key: [0; 512], flags: 0, value: Value { kind: 0, data: [0; 3] } };

impl Infos {
    pub fn unpack(bytes: &[u8]) -> Self {
        let mut bytes = bytes.to_vec();
        let mut infos = Self::default();
        let used = bytes.len();
        let range = bytes.as_mut_ptr_range();
        let mut buffer = Buffer {
            base: range.start,
            pack_at: range.end,
            unpack_at: range.start,
            allocated: used,
            used,
        };
        while buffer.unpack_at < range.end {
            let mut info = EMPTY;
            let place = (&raw mut info).cast();
            // SAFETY: there is room for the one that is asked for, and the buffer is only read.
            let status =
                unsafe { (library().unpack)(null(), &mut buffer, place, &mut 1, kind::INFO) };
            if status != status::SUCCESS {
                break;
            }
            infos.items.push(info);
        }
        infos
    }

    fn add<T>(&mut self, key: &str, value: *const T, kind: u16) -> &mut Self {
        let mut info = EMPTY;
        // SAFETY: each caller below pairs a kind with its type.
        unsafe { (library().load_info)(&mut info, c_string(key).as_ptr(), value.cast(), kind) };
        self.items.push(info);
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
        &self.items
    }
}

impl Drop for Infos {
    fn drop(&mut self) {
        for info in &mut self.items {
            // SAFETY: libpmix made each value, and nothing else owns it.
            unsafe { (library().destroy_value)(&mut info.value) };
        }
    }
}
