//! Data sets and traces, judged by the requests that reach the server.
