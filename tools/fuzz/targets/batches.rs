#![no_main]

mod entry;

use millrace_fuzz::batches::TARGET;
