from fedvrl.offline import stay_offline

stay_offline()
