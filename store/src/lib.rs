//! The log, side store and index files of a halfmq replica.
