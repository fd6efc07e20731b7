mod download;
#[cfg(feature = "engine")]
mod generate;
mod loopback_hub;
