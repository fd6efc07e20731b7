//! What OpenAI's two formats have in common.

use serde_json::{Value, json};
use xr_protocol::{Image, ToolSpec};

use super::cache_mark;
use crate::Target;

/// At any other detail, some models bill an image by its full size.
pub(super) const IMAGE_DETAIL: &str = "high";

pub(super) fn head(target: &Target) -> Value {
    let dialect = &target.dialect;
    json!({
        "model": target.model,
        "stream": true,
        "temperature": target.accepted_temperature(),
        "service_tier": dialect.pins_tier.then_some("default"),
        "prompt_cache_key": target.cache_key.as_ref().filter(|_| dialect.cache_key),
        "cache_control": (dialect.routes && target.profile.needs_cache_mark).then(cache_mark),
        "provider": routing(target),
    })
}

/// Without `require_parameters`, a router may choose a backend that ignores the limit or the tools.
pub(super) fn routing(target: &Target) -> Option<Value> {
    let mut routing = target.dialect.routes.then(|| json!({ "require_parameters": true }))?;
    if let Some(price) = &target.price_ceiling {
        routing["max_price"] =
            json!({ "prompt": price.rates.input, "completion": price.rates.output, "request": price.per_request });
    }
    Some(routing)
}

pub(super) fn function(tool: &ToolSpec) -> Value {
    json!({ "name": tool.name, "description": tool.description, "parameters": tool.parameters })
}

pub(super) fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}
