//! Synthetic images. Each image is unique, and its JPEG is about as large as a photograph's.
//!
//! A photograph has detail at every scale, and finer detail is weaker. A texture of noise in octaves has the
//! same property, and is generated once. Each image is a window on that texture, with a unique patch.

use crate::model::images::Size;
use crate::protocol::spec::data_url;
use crate::random::Random;
use jpeg_encoder::{ColorType, Encoder, SamplingFactor};
use std::sync::LazyLock;

/// The JPEG quality that phones and websites commonly use.
const QUALITY: u8 = 85;
/// The width and height of the texture in pixels. The texture tiles seamlessly.
const TILE: usize = 512;
/// One channel for brightness and two for colour, as in JPEG.
const CHANNELS: usize = 3;
/// For each octave: the size of its detail in pixels, and its amplitude in each channel.
const OCTAVES: [(usize, [f32; CHANNELS]); 8] = [
    (256, [70.0, 30.0, 30.0]),
    (64, [50.0, 16.0, 16.0]),
    (32, [36.0, 10.0, 10.0]),
    (16, [26.0, 6.0, 6.0]),
    (8, [18.0, 4.0, 4.0]),
    (4, [13.0, 2.0, 2.0]),
    (2, [9.0, 0.0, 0.0]),
    (1, [5.0, 0.0, 0.0]),
];
const MID_GREY: f32 = 128.0;
/// The side of one square of the patch, in pixels. The patch has a square for each bit of a random number.
/// Squares of this size survive JPEG compression.
const SQUARE: usize = 4;
const SQUARES_ACROSS: usize = 8;
const DARK: u8 = 64;
const LIGHT: u8 = 192;

static TEXTURE: LazyLock<Vec<u8>> = LazyLock::new(texture);

pub fn jpeg(size: Size, random: &mut Random) -> Vec<u8> {
    let mut pixels = window(size, random);
    add_patch(&mut pixels, size.width.into(), random.bits());
    let mut file = Vec::new();
    let mut encoder = Encoder::new(&mut file, QUALITY);
    encoder.set_sampling_factor(SamplingFactor::R_4_2_0);
    let encoded = encoder.encode(&pixels, size.width, size.height, ColorType::Ycbcr);
    encoded.expect("the pixels are of that size, and go to memory");
    file
}

pub fn url(size: Size, random: &mut Random) -> String {
    data_url("image/jpeg", &jpeg(size, random))
}

fn window(size: Size, random: &mut Random) -> Vec<u8> {
    let [left, top] = [(); 2].map(|()| random.below(TILE as u64) as usize);
    let row_bytes = usize::from(size.width) * CHANNELS;
    let mut pixels = Vec::with_capacity(row_bytes * usize::from(size.height));
    for row in TEXTURE.chunks(TILE * CHANNELS).cycle().skip(top).take(size.height.into()) {
        let end = pixels.len() + row_bytes;
        let mut rest = &row[left * CHANNELS..];
        while pixels.len() < end {
            pixels.extend_from_slice(&rest[..rest.len().min(end - pixels.len())]);
            rest = row;
        }
    }
    pixels
}

fn add_patch(pixels: &mut [u8], width: usize, number: u64) {
    for y in 0..SQUARE * SQUARES_ACROSS {
        for x in 0..SQUARE * SQUARES_ACROSS {
            let bit = y / SQUARE * SQUARES_ACROSS + x / SQUARE;
            pixels[(y * width + x) * CHANNELS] = if number >> bit & 1 == 1 { LIGHT } else { DARK };
        }
    }
}

fn texture() -> Vec<u8> {
    let mut sums = vec![MID_GREY; TILE * TILE * CHANNELS];
    let mut random = Random::new(0, "texture", 0);
    for (step, strengths) in OCTAVES {
        for (channel, strength) in strengths.into_iter().enumerate().filter(|&(_, it)| it > 0.0) {
            let noise = Noise::new(step, &mut random);
            for (index, pixel) in sums.chunks_mut(CHANNELS).enumerate() {
                pixel[channel] += strength * noise.at(index % TILE, index / TILE);
            }
        }
    }
    sums.into_iter().map(|sum| sum as u8).collect()
}

/// Random values from -1 to 1 on a grid, with linear interpolation between them.
struct Noise {
    step: usize,
    across: usize,
    knots: Vec<f32>,
}

impl Noise {
    fn new(step: usize, random: &mut Random) -> Self {
        let across = TILE / step;
        let knots = (0..across * across).map(|_| 2.0 * random.unit() as f32 - 1.0).collect();
        Self { step, across, knots }
    }

    fn at(&self, x: usize, y: usize) -> f32 {
        let Self { step, across, knots } = self;
        let knot =
            |right, down| knots[(y / step + down) % across * across + (x / step + right) % across];
        let between =
            |from: f32, to: f32, at: usize| from + (to - from) * (at % step) as f32 / *step as f32;
        between(between(knot(0, 0), knot(1, 0), x), between(knot(0, 1), knot(1, 1), x), y)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_has_the_requested_size_and_the_bits_per_pixel_of_a_photograph() {
        for (width, height) in [(640, 480), (1030, 77)] {
            let size = Size { width, height };
            let file = jpeg(size, &mut Random::new(0, "test", 0));
            let read = imagesize::blob_size(&file).unwrap();
            assert_eq!((read.width, read.height), (width.into(), height.into()));
            let bits_per_pixel = 8.0 * file.len() as f64 / size.pixels() as f64;
            assert!((1.2..2.4).contains(&bits_per_pixel), "{bits_per_pixel}");
        }
    }

    #[test]
    fn one_bit_of_the_patch_changes_the_file() {
        let size = Size { width: 32, height: 32 };
        let files = (0..64).map(|bit| {
            let mut pixels = window(size, &mut Random::new(0, "test", 0));
            add_patch(&mut pixels, 32, 1 << bit);
            let mut file = Vec::new();
            Encoder::new(&mut file, QUALITY).encode(&pixels, 32, 32, ColorType::Ycbcr).unwrap();
            file
        });
        assert!(itertools::Itertools::all_unique(&mut files.into_iter()));
    }
}
