//! `trace` and `estimate`.

#[path = "../common/mod.rs"]
mod common;
mod coverage;
mod data;
mod details;
mod event_loop;
mod measures;
mod mock_systems;
mod models;
mod queueing;
mod random_event_models;
mod regression;
mod studies;
