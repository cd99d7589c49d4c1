//! Task lists beside GNU parallel.
