//! The layout of every message belongs to one protocol number.
//!
//! A deserializer that makes values up visits each field and variant that a message can hold, and
//! writes down what it was asked for. That must equal the file which is named after `PROTOCOL`.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};

use rlaunch_wire::bootstrap::Welcome;
use rlaunch_wire::{PROTOCOL, client, pmix, replica, tree};
use serde::de::value::Error;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, IntoDeserializer, MapAccess,
    SeqAccess, VariantAccess, Visitor,
};

#[test]
fn a_change_to_any_message_comes_with_a_new_protocol_number() {
    let mut tracer = Tracer::default();
    // These lie deep within the rest, where their turn would come only after a million tries.
    tracer.explore::<pmix::PmixMessage>();
    tracer.explore::<pmix::PmixReport>();
    tracer.explore::<client::Request>();
    tracer.explore::<tree::Order>();
    tracer.explore::<tree::Report>();
    tracer.explore::<Welcome>();
    tracer.explore::<tree::Up>();
    tracer.explore::<tree::Down>();
    tracer.explore::<client::Greeting>();
    tracer.explore::<client::Reply>();
    tracer.explore::<replica::PeerMessage>();
    tracer.explore::<replica::Call>();
    tracer.explore::<replica::Recruited>();
    let layout = String::from_iter(tracer.lines.iter().map(|line| format!("{line}\n")));

    let name = format!("protocol-{PROTOCOL}.txt");
    let recorded = std::fs::read_to_string(format!("{}/tests/{name}", env!("CARGO_MANIFEST_DIR")));
    let draft = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&draft, &layout).unwrap();
    let recorded = recorded.unwrap_or_else(|_| panic!("move {draft} to wire/tests/"));
    let recorded = BTreeSet::from_iter(recorded.lines().map(String::from));
    let changed = Vec::from_iter(recorded.symmetric_difference(&tracer.lines));
    assert!(changed.is_empty(), "raise PROTOCOL, since these have changed: {changed:#?}");
}

#[derive(Default)]
struct Tracer {
    /// One for each struct and each variant.
    lines: BTreeSet<String>,
    /// The words of the line that is being traced.
    words: Vec<String>,
    /// For each enum: how often it was visited, and how many variants it has. Visits take them in turn.
    visits: BTreeMap<&'static str, (usize, usize)>,
}

impl Tracer {
    /// Goes on until each variant of each enum has been taken.
    fn explore<T: DeserializeOwned>(&mut self) {
        loop {
            T::deserialize(&mut *self).unwrap();
            self.words.clear();
            if self.visits.values().all(|(visits, variants)| visits >= variants) {
                return;
            }
        }
    }

    /// A named type has a line of its own, and only its name stands where it is used.
    fn define<T>(&mut self, name: &str, heading: String, trace: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.words, vec![heading]);
        let value = trace(self);
        self.lines.insert(std::mem::replace(&mut self.words, outer).join(" "));
        self.words.push(name.into());
        value
    }

    fn visit_all<'de, V: Visitor<'de>>(
        &mut self,
        count: usize,
        names: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.words.push("(".into());
        let value = visitor.visit_seq(Elements { tracer: self, left: count, names });
        self.words.push(")".into());
        value
    }
}

macro_rules! primitives {
    ($($method:ident => $visit:ident($($value:expr)?);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.words.push(stringify!($method).trim_start_matches("deserialize_").into());
            visitor.$visit($($value)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Tracer {
    type Error = Error;

    primitives! {
        deserialize_bool => visit_bool(true);
        deserialize_u8 => visit_u8(1);
        deserialize_u16 => visit_u16(1);
        deserialize_u32 => visit_u32(1);
        deserialize_u64 => visit_u64(1);
        deserialize_i32 => visit_i32(1);
        deserialize_i64 => visit_i64(1);
        deserialize_f64 => visit_f64(1.0);
        deserialize_string => visit_str("");
        deserialize_bytes => visit_borrowed_bytes(b"");
        deserialize_byte_buf => visit_borrowed_bytes(b"");
        deserialize_unit => visit_unit();
    }

    serde::forward_to_deserialize_any! {
        i8 i16 f32 char str unit_struct tuple_struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        panic!("no message had a {} before: teach it to the tracer", type_name::<V::Value>())
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.words.push("option".into());
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.words.push("list".into());
        self.visit_all(1, &[], visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.words.push("map".into());
        visitor.visit_map(Entry(self, true))
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        count: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.visit_all(count, &[], visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.define(name, name.into(), |tracer| visitor.visit_newtype_struct(tracer))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.define(name, name.into(), |tracer| tracer.visit_all(fields.len(), fields, visitor))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        // Its second variant is for Windows.
        let count = if name == "OsString" { 1 } else { variants.len() };
        let (visits, _) = self.visits.entry(type_name::<V::Value>()).or_insert((0, count));
        let index = *visits % count;
        *visits += 1;
        let heading = format!("{name} {index:02} {}", variants[index]);
        self.define(name, heading, |tracer| visitor.visit_enum(Variant(tracer, index as u32)))
    }
}

struct Elements<'a> {
    tracer: &'a mut Tracer,
    left: usize,
    names: &'a [&'a str],
}

impl<'de> SeqAccess<'de> for Elements<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        self.tracer.words.extend(self.names.split_off_first().map(|name| format!("{name}:")));
        seed.deserialize(&mut *self.tracer).map(Some)
    }
}

struct Variant<'a>(&'a mut Tracer, u32);

impl<'de> EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(self.1.into_deserializer())?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, count: usize, visitor: V) -> Result<V::Value, Error> {
        self.0.visit_all(count, &[], visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.visit_all(fields.len(), fields, visitor)
    }
}

/// A map's only entry, with whether it is still to come.
struct Entry<'a>(&'a mut Tracer, bool);

impl<'de> MapAccess<'de> for Entry<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        std::mem::take(&mut self.1).then(|| seed.deserialize(&mut *self.0)).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(&mut *self.0)
    }
}
