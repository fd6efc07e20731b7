//! How xr and its helper processes talk.
//!
//! A helper's stdin is a *door*. A caller knocks with one byte that carries a fresh socket, and the exchange goes on
//! over that socket as length-prefixed JSON. So callers share no stream, and a cancelled call disturbs no other.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};

const MAX_FDS: usize = 4;

/// A helper's answer. The error is text, because it crosses a process boundary.
pub type Reply = Result<(), String>;

pub fn send_fds(socket: impl AsFd, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    retry_on_intr(|| rustix::net::sendmsg(&socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty()))?;
    Ok(())
}

pub fn receive_fds(socket: impl AsFd) -> io::Result<Vec<OwnedFd>> {
    #[cfg(target_os = "linux")]
    let flags = RecvFlags::CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = RecvFlags::empty();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received =
        retry_on_intr(|| rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags))?;
    if received.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    #[cfg(not(target_os = "linux"))]
    for fd in &fds {
        rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::CLOEXEC)?;
    }
    Ok(fds)
}

pub fn exactly<const N: usize>(fds: Vec<OwnedFd>) -> io::Result<[OwnedFd; N]> {
    fds.try_into().map_err(|_| io::Error::other("file descriptors were lost on the way; raise `ulimit -n`"))
}

fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = serde_json::to_vec(message)?;
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    Ok([&length.to_be_bytes(), body.as_slice()].concat())
}

pub fn send(mut channel: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    channel.write_all(&frame(message)?)
}

pub fn receive<T: DeserializeOwned>(mut channel: &UnixStream) -> io::Result<T> {
    let mut length = [0; 4];
    channel.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    channel.read_exact(&mut body)?;
    Ok(serde_json::from_slice(&body)?)
}

pub fn reply<T>(channel: &UnixStream, outcome: &io::Result<T>) -> io::Result<()> {
    send(channel, &outcome.as_ref().map(|_| ()).map_err(ToString::to_string))
}

/// The helper's side: waits for a knock, and returns its channel and the descriptors that came with it.
pub fn next_caller(door: impl AsFd) -> io::Result<(UnixStream, Vec<OwnedFd>)> {
    let mut fds = receive_fds(door)?;
    let channel = fds.pop().ok_or(io::ErrorKind::InvalidData)?;
    Ok((channel.into(), fds))
}

pub fn has_hung_up(socket: impl AsFd) -> bool {
    let mut peer = [PollFd::new(&socket, PollFlags::IN)];
    rustix::event::poll(&mut peer, Some(&Timespec::default())).is_ok() && peer[0].revents().contains(PollFlags::HUP)
}

/// xr's side of a helper's stdin.
pub struct Door(tokio::net::UnixStream);

impl Door {
    /// Returns the door and the end that becomes the helper's stdin.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = pair()?;
        Ok((Self(ours), theirs))
    }

    /// Makes one request, and returns the helper's answer with the channel for whatever follows it.
    pub async fn call(
        &self,
        request: &impl Serialize,
        mut fds: Vec<OwnedFd>,
    ) -> io::Result<(Reply, tokio::net::UnixStream)> {
        let (mut channel, theirs) = pair()?;
        fds.push(theirs);
        let borrowed: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
        self.0.async_io(Interest::WRITABLE, || send_fds(&self.0, &borrowed)).await?;
        drop(fds);
        channel.write_all(&frame(request)?).await?;
        let mut body = vec![0; channel.read_u32().await? as usize];
        channel.read_exact(&mut body).await?;
        Ok((serde_json::from_slice(&body)?, channel))
    }

    /// Makes a request that the helper answers with a descriptor.
    pub async fn fetch(&self, request: &impl Serialize) -> io::Result<OwnedFd> {
        let (reply, channel) = self.call(request, Vec::new()).await?;
        reply.map_err(io::Error::other)?;
        let [fd] = exactly(channel.async_io(Interest::READABLE, || receive_fds(&channel)).await?)?;
        Ok(fd)
    }

    /// Tells the helper that no more callers will come.
    pub fn close(&self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

fn pair() -> io::Result<(tokio::net::UnixStream, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((tokio::net::UnixStream::from_std(ours)?, theirs.into()))
}
