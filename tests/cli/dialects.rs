//! The replies of other servers and gateways.
