//! The real binary, in throwaway homes, against scripted models on loopback.

#![allow(clippy::unwrap_used)]

mod attacks;
mod budget;
mod confinement;
mod crashes;
mod egress;
mod fixture;
mod history;
mod layers;
mod proofs;
mod providers;
mod real_models;
mod runs;
mod settings;
mod terminal;
mod tools;
