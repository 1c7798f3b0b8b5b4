//! The kernel responder, in network namespaces of the tests' own.
