# Adds direct-backup to the official postgres image; not to its Alpine variant, which lacks glibc.
# It is untested with a container engine. Its steps are tested in a chroot.
#
#   docker build --build-arg POSTGRES=18 --tag postgres-backup:18 DIRECTORY_OF_THE_PACKAGES
ARG POSTGRES=18
FROM postgres:${POSTGRES}
RUN --mount=type=bind,target=/mnt \
    dpkg --install /mnt/direct-backup_*_"$(dpkg --print-architecture)".deb \
    && direct-backup --version
