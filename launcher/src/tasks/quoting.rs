//! Which bytes of a value a shell would act on, where the value stands in its script.

/// The kind of quotes that are open at some point of a script.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Quoting {
    None,
    Single,
    Double,
}

impl Quoting {
    /// What is in force after this much more of the script.
    pub fn after(mut self, script: &[u8]) -> Self {
        let mut bytes = script.iter();
        while let Some(byte) = bytes.next() {
            match (self, byte) {
                (Self::None | Self::Double, b'\\') => {
                    bytes.next();
                }
                (Self::None, b'\'') => self = Self::Single,
                (Self::None, b'"') => self = Self::Double,
                (Self::Single, b'\'') | (Self::Double, b'"') => self = Self::None,
                _ => {}
            }
        }
        self
    }

    /// Whether a shell would take all of this value for text, if it stood here.
    pub fn keeps_as_text(self, value: &[u8]) -> bool {
        let special: &[u8] = match self {
            Self::None => b" \t\n|&;<>()$`\\\"'*?[{#~",
            Self::Single => b"'",
            Self::Double => b"$`\\\"",
        };
        !value.iter().any(|byte| special.contains(byte))
    }
}
