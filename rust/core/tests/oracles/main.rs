//! Compares every optimized path with a reference implementation, at each SIMD level of this CPU.

mod blocks;
mod budget;
mod forests;
mod generators;
mod grouping;
mod images;
mod learning;
mod models;
mod network;
mod rectangles;
mod reference;
mod refiner;
mod scanning;
