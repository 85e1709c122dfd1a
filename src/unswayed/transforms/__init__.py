"""Operations on batches of images: augmentation, corruptions and style transfer."""
