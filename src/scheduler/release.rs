//! A release of Kueue, as its image tag or the user spells it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub const OLDEST: Release = Release::new(13, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Release {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl Release {
    pub const fn new(minor: u32, patch: u32) -> Self {
        Self { major: 0, minor, patch }
    }

    pub fn supported(self) -> Result<Self, String> {
        if self < OLDEST { Err(format!("Kueue is supported from {OLDEST} on; upgrade it first")) } else { Ok(self) }
    }

    /// The release in an image's tag. A digest, or a tag such as `main`, tells none.
    pub fn of_image(image: &str) -> Option<Self> {
        let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
        // A vendor's own numbers, such as 1.2.0, say nothing about the Kueue inside.
        tag.parse().ok().filter(|release: &Self| release.major == 0)
    }
}

impl FromStr for Release {
    type Err = String;

    /// A patch number is required, since behaviour differs within a series.
    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
        match numbers.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[major, minor, patch]) => Ok(Self { major, minor, patch }),
            _ => Err(format!("{text:?} is not a release of Kueue: give all three numbers, such as 0.18.3")),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl TryFrom<String> for Release {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Release> for String {
    fn from(release: Release) -> Self {
        release.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_tells_its_release_only_by_a_whole_tag() {
        for (image, expected) in [
            ("registry.example/kueue:v0.18.3", Some(Release::new(18, 3))),
            ("registry.example:5000/kueue:0.14.8-gke.1@sha256:ab", Some(Release::new(14, 8))),
            ("kueue:v0.20.0-devel-51-gff69552", Some(Release::new(20, 0))),
            ("registry.example:5000/kueue@sha256:ab", None),
            ("kueue:v0.18", None),
            ("kueue:1.2.0", None),
            ("kueue:main", None),
        ] {
            assert_eq!(Release::of_image(image), expected, "{image}");
        }
    }
}
