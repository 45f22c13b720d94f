//! Builds, signs, broadcasts and observes Bitcoin transactions for sendonce.
