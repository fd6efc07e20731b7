//! Dependencies point down only.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// From the bottom up. A crate may use those of its own layer and below.
const LAYERS: [&str; 7] = ["base", "core", "features", "runtime", "testkit", "attacks", "cli"];

/// All that the loop and the tools may see of xr, so that they cannot act except through a scope.
const WITHIN_A_SCOPE: [&str; 3] = ["xr-agent-loop", "xr-gate", "xr-protocol"];

fn layer(folder: &Path) -> usize {
    let name = folder.iter().rev().find_map(|name| LAYERS.iter().position(|layer| name == *layer));
    name.unwrap_or_else(|| panic!("{} is in no layer", folder.display()))
}

#[test]
fn dependencies_point_down() {
    let output =
        Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--offline", "--format-version", "1"]).output();
    let metadata: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let mut arrows = 0;
    for package in metadata["packages"].as_array().unwrap() {
        let (name, own) =
            (package["name"].as_str().unwrap(), layer(package["manifest_path"].as_str().unwrap().as_ref()));
        for used in package["dependencies"].as_array().unwrap().iter().filter(|used| used["kind"].is_null()) {
            let (Some(folder), Some(used)) = (used["path"].as_str(), used["name"].as_str()) else { continue };
            let is_scoped = name == "xr-agent-loop" || LAYERS[own] == "features";
            assert!(
                layer(folder.as_ref()) <= own && (!is_scoped || WITHIN_A_SCOPE.contains(&used)),
                "{name} uses {used}"
            );
            arrows += 1;
        }
    }
    assert!(arrows > 20);
}
