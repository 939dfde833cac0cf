//! What an image adds to a request, found from a few requests to the idle server.

use super::brief;
use crate::model::failure::Failure;
use crate::model::images::{ImageCost, Images};
use crate::model::time::MILLISECOND;
use crate::plan::target::Target;
use crate::protocol::spec::{Prompt, RequestSpec};
use crate::protocol::template::Template;
use crate::random::{self, Random};
use crate::transport::Client;
use crate::workload::{cache, image_generator};

/// The first trial may be slow only because it is the first. The median of three trials ignores that.
const TRIALS: usize = 3;
const PROMPT: &str = "Describe what you see.";

/// Measures the cost of one image. Each trial requests one token without the images, and then with them.
pub fn measure(
    client: &Client,
    target: &Target,
    template: &Template,
    images: Images,
) -> Result<ImageCost, Failure> {
    // Use a fresh seed, so that no earlier run has left these images in the server's caches.
    let mut random = Random::new(random::fresh(), "images", 0);
    let send = |prompt| {
        let salt = cache::salt(
            cache::between_requests(&template.common.fields),
            &random::fresh().to_string(),
        );
        let spec = RequestSpec { salt, ..RequestSpec::new(prompt) };
        brief::send(client, target, template, spec, 1).map_err(|refusal| refusal.failure)
    };
    let per_image = |all: f64| all / f64::from(images.count);
    let mut input_tokens = None;
    let mut times_ms = [0.0; TRIALS];
    for time_ms in &mut times_ms {
        let mut prompt = Prompt::Text(PROMPT.to_owned());
        let without = send(prompt.clone())?;
        prompt.attach((0..images.count).map(|_| image_generator::url(images.size, &mut random)));
        let with = send(prompt)?;
        let counts = with.reply.input_tokens.zip(without.reply.input_tokens);
        input_tokens = counts.map(|(with, without)| per_image(with.saturating_sub(without).into()));
        *time_ms = per_image(with.took as f64 - without.took as f64) / MILLISECOND as f64;
    }
    times_ms.sort_by(f64::total_cmp);
    let [ttft_ms_low, ttft_ms, ttft_ms_high] = times_ms;
    let bytes = image_generator::jpeg(images.size, &mut Random::new(0, "images", 0)).len() as u64;
    Ok(ImageCost { input_tokens, ttft_ms, ttft_ms_low, ttft_ms_high, bytes })
}
