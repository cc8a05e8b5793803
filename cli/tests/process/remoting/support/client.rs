//! One connection. It reads only while a test waits for something.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use base64::Engine;
use bytes::BytesMut;
use halfmq_remoting::status::{SERVICE_NOT_AVAILABLE, SUCCESS};
use halfmq_remoting::{Encoding, Frame};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::support::users::Key;
use crate::support::{Node, QUIET, eventually, within};

/// A client's language and version.
pub type Dialect = (&'static str, i32);
pub const JAVA_4_4: Dialect = ("JAVA", 293);
pub const JAVA_4_9: Dialect = ("JAVA", 409);
pub const JAVA_5: Dialect = ("JAVA", 479);
pub const GO: Dialect = ("GO", 317);

trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

pub struct Classic {
    stream: Box<dyn Transport>,
    unread: BytesMut,
    opaque: i32,
    /// What has come, and no test has taken yet.
    pub answers: HashMap<i32, Frame>,
    requests: VecDeque<Frame>,
    pub local: SocketAddr,
    pub encoding: Encoding,
    pub dialect: Dialect,
    key: Option<Key>,
}

/// As `AclClientRPCHook` does.
pub fn sign(request: Frame, key: &Key) -> Frame {
    let request = request.with("AccessKey", &key.access);
    let values = String::from_iter(request.fields.iter().map(|(_, value)| value));
    let text = [values.as_bytes(), &request.body].concat();
    let signature = key.sign(ring::hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &text);
    request.with(
        "Signature",
        base64::engine::general_purpose::STANDARD.encode(signature),
    )
}

impl Classic {
    pub async fn to_nameserver(node: &Node) -> Self {
        Self::connect(node.address("remoting_nameserver"), false).await
    }

    pub async fn to_broker(node: &Node) -> Self {
        Self::connect(node.address("remoting_broker"), false).await
    }

    pub async fn connect(address: SocketAddr, tls: bool) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self {
            local: socket.local_addr().unwrap(),
            stream: match tls {
                true => Box::new(handshake(socket).await),
                false => Box::new(socket),
            },
            unread: BytesMut::new(),
            opaque: 0,
            answers: HashMap::new(),
            requests: VecDeque::new(),
            encoding: Encoding::Json,
            dialect: JAVA_5,
            key: None,
        }
    }

    pub fn speaking(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    pub fn signing(self, key: Option<Key>) -> Self {
        Self { key, ..self }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        within("the node to read", self.stream.write_all(bytes)).await?;
        self.stream.flush().await
    }

    /// Returns the request's `opaque` and its bytes, for the test to write.
    pub fn encode(&mut self, mut request: Frame) -> (i32, Vec<u8>) {
        self.opaque += 1;
        if let Some(key) = &self.key {
            request = sign(request, key);
        }
        (request.language, request.version) = self.dialect;
        let request = request.answering(self.opaque, self.encoding);
        (self.opaque, request.encode())
    }

    /// Returns the request's `opaque`.
    pub async fn start(&mut self, request: Frame) -> i32 {
        self.start_all([request]).await[0]
    }

    /// In one write.
    pub async fn start_all(&mut self, requests: impl IntoIterator<Item = Frame>) -> Vec<i32> {
        let encoded = requests.into_iter().map(|it| self.encode(it));
        let (opaques, bytes): (_, Vec<_>) = encoded.unzip();
        self.write(&bytes.concat()).await.unwrap();
        opaques
    }

    async fn receive(&mut self) -> io::Result<()> {
        loop {
            match Frame::take(&mut self.unread).unwrap() {
                Some(frame) if frame.is_response() => {
                    let earlier = self.answers.insert(frame.opaque, frame);
                    assert_eq!(earlier, None, "a request was answered twice");
                    return Ok(());
                }
                Some(frame) => {
                    self.requests.push_back(frame);
                    return Ok(());
                }
                None => self.unread.reserve(16 << 10),
            }
            if self.stream.read_buf(&mut self.unread).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Fails if the connection ends first.
    pub async fn try_answer(&mut self, opaque: i32) -> io::Result<Frame> {
        loop {
            match self.answers.remove(&opaque) {
                Some(answer) => return Ok(answer),
                None => within("an answer", self.receive()).await?,
            }
        }
    }

    pub async fn answer(&mut self, opaque: i32) -> Frame {
        self.try_answer(opaque).await.unwrap()
    }

    pub async fn call(&mut self, request: Frame) -> Frame {
        let opaque = self.start(request).await;
        self.answer(opaque).await
    }

    pub async fn expect(&mut self, status: i32, request: Frame) -> Frame {
        let asked = format!("{} {:?}", request.code, request.fields);
        let answer = self.call(request).await;
        assert_eq!(answer.code, status, "{asked:.600}: {}", answer.remark);
        answer
    }

    pub async fn ok(&mut self, request: Frame) -> Frame {
        self.expect(SUCCESS, request).await
    }

    /// Repeats a request for as long as the shard is unavailable. It must then succeed.
    pub async fn persist(&mut self, request: Frame) -> Frame {
        let mut answer = Frame::default();
        eventually("the shard to answer", async || {
            answer = self.call(request.clone()).await;
            answer.code != SERVICE_NOT_AVAILABLE
        })
        .await;
        assert_eq!(answer.code, SUCCESS, "{}", answer.remark);
        answer
    }

    pub async fn assert_unanswered(&mut self, opaque: i32) {
        let answer = timeout(QUIET, self.try_answer(opaque)).await;
        assert!(answer.is_err(), "expected no answer, but got {answer:?}");
    }

    /// The node's next request with this code. Others are dropped.
    pub async fn next_request(&mut self, code: i32) -> Frame {
        loop {
            match self.requests.pop_front() {
                Some(request) if request.code == code => return request,
                Some(_) => {}
                None => within("a request", self.receive()).await.unwrap(),
            }
        }
    }

    /// Drops the node's requests that have been read so far.
    pub fn forget_requests(&mut self) {
        self.requests.clear();
    }

    pub async fn assert_no_request(&mut self, code: i32) {
        let request = timeout(QUIET, self.next_request(code)).await;
        assert!(request.is_err(), "expected nothing, but got {request:?}");
    }

    /// Drops the node's requests, until it has sent none with this code for a while.
    pub async fn await_quiet(&mut self, code: i32) {
        let quiet = async { while timeout(QUIET, self.next_request(code)).await.is_ok() {} };
        within("the node's requests to stop", quiet).await;
    }

    /// What the node sends until it ends the connection, whether or not that is frames.
    pub async fn rest(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        drop(within("the connection's end", self.stream.read_to_end(&mut rest)).await);
        rest
    }

    /// Reads until the node ends the connection.
    pub async fn closed(&mut self) -> io::ErrorKind {
        loop {
            if let Err(error) = within("the connection's end", self.receive()).await {
                return error.kind();
            }
        }
    }
}

async fn handshake(socket: TcpStream) -> impl Transport {
    // As in the server: ring has no post-quantum key exchange.
    #[allow(deprecated)]
    let config = rustls::ClientConfig::builder()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyCertificate))
        .with_no_client_auth();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let stream = connector.connect("localhost".try_into().unwrap(), socket);
    within("a handshake", stream).await.unwrap()
}

/// Classic clients check none by default, and a node makes its own at each start.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![
            SignatureScheme::ECDSA_NISTP256_SHA256,
            SignatureScheme::ECDSA_NISTP384_SHA384,
        ]
    }
}
