//! A deserializer that makes values up. It visits each field and variant that a type can hold, and
//! writes down what it was asked for.
//!
//! serde-reflection does not serve here. It must be handed each nested enum, of which a `Record` alone
//! has dozens, some of them private. It fails on `OsString`, and keeps one layout for every `Segment<T>`.

use std::any::type_name;
use std::collections::{BTreeMap, BTreeSet};

use serde::de::value::Error;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, IntoDeserializer, MapAccess,
    SeqAccess, VariantAccess, Visitor,
};

#[derive(Default)]
pub struct Tracer {
    /// One for each struct and each variant.
    lines: BTreeSet<String>,
    /// The words of the line that is being traced.
    words: Vec<String>,
    /// For each enum, by its full name, how many of its variants are traced with all that they hold.
    finished_variants: BTreeMap<&'static str, usize>,
    /// The value that is being made holds an enum that has variants left to trace.
    is_unfinished: bool,
}

impl Tracer {
    /// Makes values until each variant of each enum within has been taken.
    pub fn explore<T: DeserializeOwned>(&mut self) {
        loop {
            self.is_unfinished = false;
            T::deserialize(&mut *self).unwrap();
            self.words.clear();
            if !self.is_unfinished {
                return;
            }
        }
    }

    pub fn into_lines(self) -> BTreeSet<String> {
        self.lines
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
        visitor.visit_map(Entry { tracer: self, is_taken: false })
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
        let full_name = type_name::<V::Value>();
        let finished = self.finished_variants.get(full_name).copied().unwrap_or(0);
        let index = if finished < count { finished } else { 0 };

        let was_unfinished = std::mem::take(&mut self.is_unfinished);
        let heading = format!("{name} {index:02} {}", variants[index]);
        let value = self.define(name, heading, |tracer| {
            visitor.visit_enum(Variant { tracer, index: index as u32 })
        });

        // A variant is taken again until nothing within it is left.
        let finished = if self.is_unfinished { finished } else { finished + 1 };
        self.finished_variants.insert(full_name, finished);
        self.is_unfinished = was_unfinished || finished < count;
        value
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
        if let Some(name) = self.names.split_off_first() {
            self.tracer.words.push(format!("{name}:"));
        }
        seed.deserialize(&mut *self.tracer).map(Some)
    }
}

struct Variant<'a> {
    tracer: &'a mut Tracer,
    index: u32,
}

impl<'de> EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(self.index.into_deserializer())?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.tracer)
    }

    fn tuple_variant<V: Visitor<'de>>(self, count: usize, visitor: V) -> Result<V::Value, Error> {
        self.tracer.visit_all(count, &[], visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.tracer.visit_all(fields.len(), fields, visitor)
    }
}

/// A map's only entry.
struct Entry<'a> {
    tracer: &'a mut Tracer,
    is_taken: bool,
}

impl<'de> MapAccess<'de> for Entry<'_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        if self.is_taken {
            return Ok(None);
        }
        self.is_taken = true;
        seed.deserialize(&mut *self.tracer).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(&mut *self.tracer)
    }
}
