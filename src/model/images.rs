//! The synthetic images of each request.

use super::text::counted;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// The allowed width and height, in pixels. A smaller image is too small for the pattern that makes it
/// unique.
const SIDES: RangeInclusive<u16> = 32..=8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Images {
    pub count: u32,
    pub size: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    pub width: u16,
    pub height: u16,
}

/// What each image adds to a request on an otherwise idle server.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageCost {
    /// The input tokens that each image adds. None if the server reports no token counts.
    pub input_tokens: Option<f64>,
    /// The TTFT that each image adds, as the median of a few trials. The next two fields are the minimum and
    /// the maximum.
    pub ttft_ms: f64,
    pub ttft_ms_low: f64,
    pub ttft_ms_high: f64,
    /// The size of the image file. Base64 encoding adds a third to this size.
    pub bytes: u64,
}

impl ImageCost {
    /// The input tokens that all the images of a request add. None if the server reports no token counts.
    pub fn tokens_of(self, images: Images) -> Option<u32> {
        Some((self.input_tokens? * f64::from(images.count)).round() as u32)
    }
}

impl Size {
    pub const DEFAULT: Self = Self { width: 1024, height: 1024 };

    pub fn pixels(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let side = |text: &str| text.trim().parse().ok().filter(|side| SIDES.contains(side));
        let sides = text.split_once(['x', 'X', '×']);
        match sides.map(|(width, height)| (side(width), side(height))) {
            Some((Some(width), Some(height))) => Ok(Self { width, height }),
            _ => Err(format!(
                "write a width and a height from {} to {} pixels, such as 1024x768",
                SIDES.start(),
                SIDES.end()
            )),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

impl fmt::Display for Images {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} of {}", counted(self.count.into(), "image"), self.size)
    }
}

saved_as_text!(Size);
