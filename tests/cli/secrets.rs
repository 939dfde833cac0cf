//! Credentials reach no file or message.
