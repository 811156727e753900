//! Reads an option whose values are the names in a list, as serde reads an enum.

use std::fmt;

use serde::de::{self, Deserializer, EnumAccess, Visitor};

/// The position of the value among `names`.
pub fn among<'de, D: Deserializer<'de>>(
    names: &'static [&'static str],
    from: D,
) -> Result<usize, D::Error> {
    from.deserialize_enum("choice", names, Among(names))
}

struct Among(&'static [&'static str]);

impl<'de> Visitor<'de> for Among {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "one of {}", self.0.join(", "))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, data: A) -> Result<usize, A::Error> {
        let (name, _) = data.variant::<String>()?;
        self.0
            .iter()
            .position(|known| *known == name)
            .ok_or_else(|| de::Error::unknown_variant(&name, self.0))
    }
}
