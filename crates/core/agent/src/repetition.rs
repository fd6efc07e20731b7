//! Noticing that a run is going round in circles.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;
use xr_protocol::{ToolCall, Usage};

use crate::Output;

const LONGEST_CYCLE: usize = 8;
const ROUNDS: usize = 3;

/// A digest of each recent step, newest first.
#[derive(Default)]
pub(crate) struct Repetition(VecDeque<u64>);

impl Repetition {
    /// Adds a step, and says whether it completes the third round of a cycle.
    pub fn of_calls(&mut self, calls: &[ToolCall], outputs: &[Output]) -> bool {
        if outputs.iter().any(|output| output.waited) {
            self.0.clear();
            return false;
        }
        let arguments = |call: &ToolCall| match serde_json::from_str::<Value>(&call.arguments) {
            Ok(mut arguments) => {
                arguments.sort_all_objects();
                arguments.to_string()
            }
            Err(_) => call.arguments.clone(),
        };
        let step: Vec<_> =
            calls.iter().zip(outputs).map(|(call, output)| (&call.name, arguments(call), &output.text)).collect();
        self.add(step)
    }

    /// A reply that is cut at a higher limit each time is still getting somewhere.
    pub fn of_cut_text(&mut self, text: &str, usage: Option<Usage>) -> bool {
        self.add((text, usage.map(|usage| usage.output)))
    }

    fn add(&mut self, step: impl Hash) -> bool {
        let mut hasher = DefaultHasher::new();
        step.hash(&mut hasher);
        let steps = &mut self.0;
        steps.push_front(hasher.finish());
        steps.truncate(LONGEST_CYCLE * ROUNDS);
        (1..=steps.len() / ROUNDS).any(|cycle| (cycle..cycle * ROUNDS).all(|back| steps[back] == steps[back - cycle]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_loop(steps: &str) -> Option<usize> {
        let mut repetition = Repetition::default();
        steps.chars().position(|step| repetition.add(step))
    }

    #[test]
    fn only_three_whole_rounds_are_a_loop() {
        assert_eq!(first_loop("xaaaa"), Some(3));
        assert_eq!(first_loop("abababab"), Some(5));
        assert_eq!(first_loop("aabaabaab"), Some(8));
        assert_eq!(first_loop("aabbaaccaabcabcabd"), None);
    }
}
