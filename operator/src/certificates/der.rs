//! The few fields of a certificate (RFC 5280, section 4.1) that renewing it depends on.

use yasna::tags::TAG_UTCTIME;
use yasna::{ASN1Result, BERReader, BERReaderSeq, parse_der};

pub struct Fields {
    /// The bytes that `signature` covers.
    pub signed: Vec<u8>,
    pub signature: Vec<u8>,
    /// Still encoded.
    pub subject: Vec<u8>,
    pub public_key: Vec<u8>,
    /// In Unix seconds.
    pub not_before: i64,
    pub not_after: i64,
}

impl Fields {
    pub fn parse(der: &[u8]) -> ASN1Result<Self> {
        let (signed, signature) = parse_der(der, |der| der.read_sequence(item_and_bits))?;
        parse_der(&signed, |der| {
            der.read_sequence(|fields| {
                for _ in ["version", "serial number", "algorithm", "issuer"] {
                    fields.next().read_der()?;
                }
                let (not_before, not_after) = (fields.next())
                    .read_sequence(|times| Ok((time(times.next())?, time(times.next())?)))?;
                let subject = fields.next().read_der()?;
                let public_key = fields.next().read_sequence(bits_after_algorithm)?;
                let _extensions = fields.next().read_der()?;
                Ok(Self {
                    signed: signed.clone(),
                    signature,
                    subject,
                    public_key,
                    not_before,
                    not_after,
                })
            })
        })
    }
}

fn item_and_bits(items: &mut BERReaderSeq) -> ASN1Result<(Vec<u8>, Vec<u8>)> {
    Ok((items.next().read_der()?, bits_after_algorithm(items)?))
}

fn bits_after_algorithm(items: &mut BERReaderSeq) -> ASN1Result<Vec<u8>> {
    items.next().read_der()?;
    Ok(items.next().read_bitvec_bytes()?.0)
}

/// Dates from 2050 on have another type.
fn time(der: BERReader) -> ASN1Result<i64> {
    Ok(if der.lookahead_tag()? == TAG_UTCTIME {
        der.read_utctime()?.datetime().unix_timestamp()
    } else {
        der.read_generalized_time()?.datetime().unix_timestamp()
    })
}
