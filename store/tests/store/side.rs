use std::sync::Arc;

use halfmq_engine::Locator;
use halfmq_store::{RealFs, SideStore};

use crate::{edit, entry, open};

#[test]
fn saved_records_outlive_their_segment_and_are_never_misread() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = open(&dir.path().join("log"), 1 << 20).unwrap();
    let entries = [entry(0, &[b"a", b"bb"]), entry(1, &[b"ccc", b"dddd"])];
    writer.append(&entries).unwrap();
    writer.seal().unwrap();
    let saved = [(0, 1, "bb"), (1, 0, "ccc"), (1, 1, "dddd")];
    let locators = saved.map(|(index, ordinal, _)| Locator::new(index, ordinal));
    let open_side = || SideStore::open(Arc::new(RealFs), &dir.path().join("side")).unwrap();
    open_side().save(writer.log(), 0, &locators).unwrap();
    writer.log().remove_oldest_segment().unwrap();

    let side = open_side();
    assert_eq!(writer.log().records(&locators[..1]).unwrap(), [None]);
    assert_eq!(side.record(Locator::new(0, 0)).unwrap(), None);
    let read_back = || {
        let read = locators
            .iter()
            .zip(saved)
            .filter_map(|(locator, (.., text))| {
                let record = side.record(*locator).ok()??;
                assert_eq!(record, text);
                Some(())
            });
        read.count()
    };
    assert_eq!(read_back(), 3);

    let file = dir.path().join("side/00000000000000000000.side");
    for at in 0..file.metadata().unwrap().len() as usize {
        edit(&file, |bytes| bytes[at] ^= 1);
        // A count that is too high is capped, and can leave every record readable.
        assert!(read_back() < 3 || (16..24).contains(&at), "byte {at}");
        edit(&file, |bytes| bytes[at] ^= 1);
    }
    side.remove(0).unwrap();
    assert_eq!((read_back(), open_side().files()), (0, vec![]));
}
